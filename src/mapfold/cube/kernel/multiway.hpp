// Multiway array aggregation (Zhao, Deshpande and Naughton, 1997). The cells form an array that is cut into chunks,
// and a cell is found by its offset in its chunk, with no sorting or hashing of cells.
//
// The base array is scanned once, chunk by chunk, with the last and smallest column varying fastest. Each chunk is
// aggregated into all its children in the minimum memory spanning tree at once. A child holds its chunks only until
// the scan moves on in a column that is slower than the one it dropped; they are then complete, and go on to its own
// children. A chunk with few cells is kept as offsets and states, and gets its full array only when it fills.
#pragma once

#include <map>
#include <unordered_map>

#include "problem.hpp"

namespace cube {

template <class Key>
class Multiway {
public:
    Multiway(const Problem& problem, Sink& sink)
        : problem_(problem), states_(problem, sink), cell_(problem.columns.size()), sides_(chunk_sides(problem)),
          offsets_(sides_), places_(bits_left(problem, sides_)), scratch_(CHUNK_CELLS) {
        nodes_.push_back({});
        numbers_[columns_before(cell_.size())] = 0;
        for (size_t cuboid = 0; cuboid < problem.cuboids.size(); ++cuboid) {
            uint32_t node = node_of(problem.cuboids[cuboid]);
            nodes_[node].cuboid = cuboid;
        }
    }

    void run() {
        std::vector<Key> places(problem_.rows);
        std::vector<Offset> offsets(problem_.rows);
        for (size_t column = 0; column < cell_.size(); ++column) {
            const Code* codes = problem_.columns[column].codes;
            for (Row row = 0; row < problem_.rows; ++row) {
                places[row] |= places_.pack(column, codes[row] >> sides_[column]);
                offsets[row] |= offsets_.pack(column, codes[row]);
            }
        }
        std::vector<Row> rows = sorted_rows(places, places_.bits);
        for (size_t at = 0; at < rows.size();) {
            Key place = places[rows[at]];
            Chunk chunk = fresh();
            for (; at < rows.size() && places[rows[at]] == place; ++at)
                add(chunk, offsets[rows[at]], states_.of_row(rows[at]));
            complete(nodes_[0], place, chunk);
        }
        for (Node& node : nodes_) release(node);  // Parents come before their children.
    }

private:
    using Offset = uint16_t;
    static constexpr unsigned CHUNK_BITS = 12;
    static constexpr size_t CHUNK_CELLS = 1 << CHUNK_BITS, MOST_COMPRESSED = 64, MOST_SPARE = 64;

    struct Chunk {
        std::vector<Offset> offsets;
        std::vector<Word> states;
        std::vector<Offset> array;  // By offset, one more than the cell's index. Without it, offsets may repeat.
    };
    struct Node {
        Key kept_places = 0, slower_places = 0, slab = 0;
        Offset kept_offsets = 0;
        uint32_t cuboid = NONE;
        std::vector<uint32_t> children;
        std::map<Key, Chunk> held;
    };

    // In bits. They go first to the columns that are aggregated away, since only those gain by sharing a chunk.
    static std::vector<unsigned> chunk_sides(const Problem& problem) {
        std::vector<unsigned> bits = problem.code_bits(), sides(bits.size());
        Mask always = ~Mask(0);
        for (Mask cuboid : problem.cuboids) always &= cuboid;
        unsigned left = CHUNK_BITS;
        for (Mask chosen : {~always, always})
            for (unsigned round = 0; round < CHUNK_BITS; ++round)
                for (size_t column = bits.size(); column-- && left;)
                    if (chosen >> column & 1 && sides[column] < bits[column]) ++sides[column], --left;
        return sides;
    }

    static std::vector<unsigned> bits_left(const Problem& problem, const std::vector<unsigned>& sides) {
        std::vector<unsigned> bits = problem.code_bits();
        for (size_t column = 0; column < bits.size(); ++column) bits[column] -= sides[column];
        return bits;
    }

    // The parent that needs the least memory is the one with the fastest of the missing columns.
    uint32_t node_of(Mask columns) {
        if (auto found = numbers_.find(columns); found != numbers_.end()) return found->second;
        size_t dropped = 63 - __builtin_clzll(~columns & columns_before(cell_.size()));
        uint32_t parent = node_of(columns | Mask(1) << dropped);
        nodes_[parent].children.push_back(nodes_.size());
        Node& node = nodes_.emplace_back();
        node.kept_places = places_.bits_of(columns);
        node.slower_places = places_.bits_of(columns_before(dropped));
        node.kept_offsets = offsets_.bits_of(columns);
        return numbers_[columns] = nodes_.size() - 1;
    }

    Chunk fresh() {
        if (spare_.empty()) return {};
        Chunk chunk = std::move(spare_.back());
        spare_.pop_back();
        return chunk;
    }

    void add(Chunk& chunk, Offset offset, const Word* state) {
        if (!chunk.array.empty()) {
            if (Offset index = chunk.array[offset])
                return states_.merge(&chunk.states[(index - 1) * states_.width], state);
            chunk.array[offset] = chunk.offsets.size() + 1;
        }
        chunk.offsets.push_back(offset);
        chunk.states.insert(chunk.states.end(), state, state + states_.width);
        if (chunk.array.empty() && chunk.offsets.size() > MOST_COMPRESSED) {
            chunk.array.resize(CHUNK_CELLS);
            merge_repeats(chunk, chunk.array);
        }
    }

    void merge_repeats(Chunk& chunk, std::vector<Offset>& array) {
        size_t width = states_.width, kept = 0;
        for (size_t at = 0; at < chunk.offsets.size(); ++at) {
            if (Offset index = array[chunk.offsets[at]]) {
                states_.merge(&chunk.states[(index - 1) * width], &chunk.states[at * width]);
                continue;
            }
            std::memmove(&chunk.states[kept * width], &chunk.states[at * width], width * sizeof(Word));
            chunk.offsets[kept] = chunk.offsets[at];
            array[chunk.offsets[at]] = ++kept;
        }
        chunk.offsets.resize(kept);
        chunk.states.resize(kept * width);
    }

    void complete(Node& node, Key place, Chunk& chunk) {
        if (chunk.array.empty()) merge_repeats(chunk, scratch_);
        std::vector<Offset>& array = chunk.array.empty() ? scratch_ : chunk.array;
        for (Offset offset : chunk.offsets) array[offset] = 0;
        if (node.cuboid != NONE) write(node.cuboid, place, chunk);
        for (uint32_t number : node.children) {
            Node& child = nodes_[number];
            if ((place & child.slower_places) != child.slab) release(child);
            child.slab = place & child.slower_places;
            auto [held, is_new] = child.held.try_emplace(place & child.kept_places);
            if (is_new && chunk.offsets.size() > MOST_COMPRESSED / 4) held->second = fresh();
            for (size_t at = 0; at < chunk.offsets.size(); ++at)
                add(held->second, chunk.offsets[at] & child.kept_offsets, &chunk.states[at * states_.width]);
        }
        chunk.offsets.clear();
        chunk.states.clear();
        if (spare_.size() < MOST_SPARE) spare_.push_back(std::move(chunk));
    }

    void release(Node& node) {
        for (auto& [place, chunk] : node.held) complete(node, place, chunk);
        node.held.clear();
    }

    void write(uint32_t cuboid, Key place, const Chunk& chunk) {
        for (size_t at = 0; at < chunk.offsets.size(); ++at) {
            const Word* state = &chunk.states[at * states_.width];
            if (*state < problem_.min_count) continue;
            for (size_t column = 0; column < cell_.size(); ++column)
                cell_[column] = places_.unpack(column, place) << sides_[column] |
                                offsets_.unpack(column, chunk.offsets[at]);
            states_.write(cuboid, cell_.data(), state);
        }
    }

    const Problem& problem_;
    States states_;
    std::vector<Code> cell_;
    std::vector<unsigned> sides_;
    Packing<uint32_t> offsets_;  // Of a cell in its chunk.
    Packing<Key> places_;        // Of a chunk in the array.
    std::vector<Offset> scratch_;
    std::vector<Node> nodes_;
    std::unordered_map<Mask, uint32_t> numbers_;
    std::vector<Chunk> spare_;
};

}  // namespace cube
