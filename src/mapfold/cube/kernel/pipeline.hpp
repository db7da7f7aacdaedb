// Each cuboid from its smallest parent, with the sharing of PipeSort, PipeHash and Overlap (Agarwal et al., 1996).
//
// The rows are sorted once, and every cuboid keeps that order of columns, as in Overlap. So a child agrees with its
// parent up to the first column that it drops, and each partition of the parent by those columns is aggregated alone:
// through a small table if the remaining columns fit one, as in PipeHash, and otherwise by sorting just that partition.
// Children that are prefixes need neither. A whole chain of them comes from one scan, as in PipeSort.
#pragma once

#include <unordered_map>

#include "problem.hpp"

namespace cube {

template <class Key>
class Pipeline {
public:
    Pipeline(const Problem& problem, Sink& sink)
        : problem_(problem), states_(problem, sink), cell_(problem.columns.size()), packing_(problem.code_bits()),
          table_(TABLE_SIZE) {
        plan();
    }

    void run() {
        std::vector<Key> keys(problem_.rows);
        for (size_t column = 0; column < cell_.size(); ++column)
            for (Row row = 0; row < problem_.rows; ++row)
                keys[row] |= packing_.pack(column, problem_.columns[column].codes[row]);
        Mask always = ~Mask(0);
        for (Mask cuboid : problem_.cuboids) always &= cuboid;
        // No cell spans two values of the leading columns that all cuboids have, so a few can be cubed at a time.
        Key shared = packing_.bits_of(columns_before(__builtin_ctzll(~always)));
        Cells base;
        for (Row row : sorted_rows(keys, packing_.bits)) {
            if (base.keys.size() >= SLICE_CELLS && (base.keys.back() ^ keys[row]) & shared) {
                descend(nodes_[0], base);
                base = {};
            }
            append(base, keys[row], states_.of_row(row));
        }
        descend(nodes_[0], base);
    }

private:
    static constexpr size_t TABLE_SIZE = 1 << 16, SLICE_CELLS = 1 << 13, FEWEST_HASHED = 8;

    struct Cells {
        std::vector<Key> keys;
        std::vector<Word> states;
    };
    struct Node {
        Mask columns;
        uint32_t cuboid = NONE, piped = NONE;  // The longest child that is a prefix of it.
        Key kept = 0, shared = 0;              // Its bits, and those of the prefix that it shares with its parent.
        std::vector<uint32_t> regrouped;       // Its other children.
    };

    void plan() {
        Mask all = columns_before(cell_.size());
        std::unordered_map<Mask, uint32_t> numbers{{all, 0}};
        nodes_.push_back({all});
        for (size_t cuboid = 0; cuboid < problem_.cuboids.size(); ++cuboid) {
            auto [found, is_new] = numbers.try_emplace(problem_.cuboids[cuboid], nodes_.size());
            if (is_new) nodes_.push_back({problem_.cuboids[cuboid]});
            nodes_[found->second].cuboid = cuboid;
        }
        for (uint32_t number = 1; number < nodes_.size(); ++number) {
            Node& node = nodes_[number];
            Node& parent = nodes_[smallest_parent(node.columns, numbers)];
            Mask before = columns_before(__builtin_ctzll(parent.columns & ~node.columns));
            node.kept = packing_.bits_of(node.columns);
            node.shared = packing_.bits_of(node.columns & before);
            if (!(node.columns & ~before) && parent.piped == NONE) parent.piped = number;
            else parent.regrouped.push_back(number);
        }
    }

    // A cuboid's size grows with the product of its columns' sizes. Of equals, a later column shares a longer prefix.
    uint32_t smallest_parent(Mask columns, const std::unordered_map<Mask, uint32_t>& numbers) const {
        uint32_t best = 0;
        double least = INFINITY;
        auto consider = [&](uint32_t number) {
            double growth = 1;
            for (Mask added = nodes_[number].columns & ~columns; added; added &= added - 1)
                growth *= problem_.columns[__builtin_ctzll(added)].size;
            if (growth <= least) best = number, least = growth;
        };
        for (size_t column = 0; column < cell_.size(); ++column)
            if (auto found = numbers.find(columns | Mask(1) << column);
                found != numbers.end() && found->first != columns)
                consider(found->second);
        if (least < INFINITY) return best;
        for (uint32_t number = 0; number < nodes_.size(); ++number)
            if (nodes_[number].columns != columns && !(columns & ~nodes_[number].columns)) consider(number);
        return best;
    }

    // Keys must come in order.
    void append(Cells& cells, Key key, const Word* state) {
        if (!cells.keys.empty() && cells.keys.back() == key) return states_.merge(last_state(cells), state);
        cells.keys.push_back(key);
        cells.states.insert(cells.states.end(), state, state + states_.width);
    }

    Word* last_state(Cells& cells) const { return &cells.states[cells.states.size() - states_.width]; }

    void descend(const Node& head, const Cells& cells) {
        std::vector<const Node*> chain;
        for (uint32_t next = head.piped; next != NONE; next = nodes_[next].piped) chain.push_back(&nodes_[next]);
        std::vector<Cells> piped(chain.size());
        for (size_t at = 0; !chain.empty() && at < cells.keys.size(); ++at)
            pipe(chain, piped, 0, cells.keys[at], &cells.states[at * states_.width]);
        for (size_t link = 1; link < chain.size() && !cells.keys.empty(); ++link)
            pipe(chain, piped, link, piped[link - 1].keys.back(), last_state(piped[link - 1]));
        for (size_t link = chain.size(); link--; piped.pop_back()) finish(*chain[link], piped[link]);
        finish(head, cells);
    }

    // A cell goes on down the chain when the scan leaves it.
    void pipe(const std::vector<const Node*>& chain, std::vector<Cells>& piped, size_t link, Key key,
              const Word* state) {
        Cells& cells = piped[link];
        key &= chain[link]->kept;
        if (link + 1 < chain.size() && !cells.keys.empty() && cells.keys.back() != key)
            pipe(chain, piped, link + 1, cells.keys.back(), last_state(cells));
        append(cells, key, state);
    }

    void finish(const Node& node, const Cells& cells) {
        for (size_t at = 0; node.cuboid != NONE && at < cells.keys.size(); ++at) {
            const Word* state = &cells.states[at * states_.width];
            if (*state < problem_.min_count) continue;
            for (size_t column = 0; column < cell_.size(); ++column)
                cell_[column] = packing_.unpack(column, cells.keys[at]);
            states_.write(node.cuboid, cell_.data(), state);
        }
        for (uint32_t child : node.regrouped) descend(nodes_[child], regroup(cells, nodes_[child]));
    }

    Cells regroup(const Cells& parent, const Node& node) {
        Cells cells;
        cells.keys.reserve(parent.keys.size());
        cells.states.reserve(parent.states.size());
        bool fits_table = (node.kept & ~node.shared) < TABLE_SIZE;
        for (size_t start = 0, end = 0; start < parent.keys.size(); start = end) {
            while (end < parent.keys.size() && !((parent.keys[start] ^ parent.keys[end]) & node.shared)) ++end;
            if (fits_table && end - start >= FEWEST_HASHED) hash_partition(parent, start, end, node, cells);
            else sort_partition(parent, start, end, node, cells);
        }
        return cells;
    }

    void hash_partition(const Cells& parent, size_t start, size_t end, const Node& node, Cells& cells) {
        Key rest = node.kept & ~node.shared, prefix = parent.keys[start] & node.shared;
        size_t first = cells.keys.size(), width = states_.width;
        for (size_t at = start; at < end; ++at)
            if (Key slot = parent.keys[at] & rest; !table_[slot]) {
                table_[slot] = 1;
                cells.keys.push_back(prefix | slot);
            }
        std::sort(cells.keys.begin() + first, cells.keys.end());
        cells.states.resize(cells.keys.size() * width);
        for (size_t at = first; at < cells.keys.size(); ++at) table_[cells.keys[at] & rest] = at;
        for (size_t at = start; at < end; ++at)
            states_.merge(&cells.states[table_[parent.keys[at] & rest] * width], &parent.states[at * width]);
        for (size_t at = first; at < cells.keys.size(); ++at) table_[cells.keys[at] & rest] = 0;
    }

    void sort_partition(const Cells& parent, size_t start, size_t end, const Node& node, Cells& cells) {
        order_.clear();
        for (size_t at = start; at < end; ++at) order_.emplace_back(parent.keys[at] & node.kept, at);
        std::sort(order_.begin(), order_.end());
        for (auto [key, at] : order_) append(cells, key, &parent.states[at * states_.width]);
    }

    const Problem& problem_;
    States states_;
    std::vector<Code> cell_;
    Packing<Key> packing_;
    std::vector<Node> nodes_;
    std::vector<uint32_t> table_;  // All zero between partitions.
    std::vector<std::pair<Key, uint32_t>> order_;
};

}  // namespace cube
