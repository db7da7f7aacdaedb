// Star-Cubing (Xin, Han, Li and Wah, 2003). The rows become a prefix tree, in which each value that is too rare to
// reach the minimum count is one "star", so that skewed data shrinks to few paths.
//
// One depth-first walk of a tree writes the cells on its paths, and builds all its child trees at once. The child tree
// of a node shares that node's values, leaves out the next column and keeps the rest: in ABCD, the root has BCD, a node
// of A has ACD/A, and one of B has ABD/AB. A node that is a star or below the minimum gets none, which prunes on the
// shared columns. Each child tree has stars of its own, and is walked in turn when its node is left.
#pragma once

#include <memory>

#include "problem.hpp"

namespace cube {

class StarCubing {
public:
    StarCubing(const Problem& problem, Sink& sink)
        : problem_(problem), states_(problem, sink), trie_(problem.cuboids), columns_(problem.columns.size()),
          cell_(columns_) {
        for (const Column& column : problem.columns) totals_.emplace_back(problem.min_count > 1 ? column.size : 0);
    }

    void run() {
        Tree base;
        clear(base, 0);
        for (size_t column = 0; prunes() && column < columns_; ++column)
            for (Row row = 0; row < problem_.rows; ++row) totals_[column][code(column, row)] += problem_.weight(row);
        for (Row row = 0; row < problem_.rows; ++row) {
            const Word* state = states_.of_row(row);
            states_.merge(state_of(base, 0), state);
            for (uint32_t column = 0, at = 0; column < columns_; ++column)
                at = add(base, at, is_rare(column, code(column, row)) ? STAR : code(column, row), state);
        }
        for (auto& totals : totals_) std::fill(totals.begin(), totals.end(), 0);
        if (*state_of(base, 0) < problem_.min_count) return;
        if (trie_.nodes[0].cuboid != NONE) states_.write(trie_.nodes[0].cuboid, cell_.data(), state_of(base, 0));
        walk(base, 0, 0, 0, open_.size());
    }

private:
    static constexpr Code STAR = NONE;

    struct Node {
        Code code;
        uint32_t parent, child, sibling;
        Mask stars;  // Bit N: it is a star in the open child tree that leaves out column N.
    };
    struct Tree {
        std::vector<Node> nodes;
        std::vector<Word> states;
        std::vector<uint32_t> slots;  // Finds a node by its parent and code. The root is never in it.
        unsigned bits;
        size_t dropped;
        uint32_t parents[64];  // While it is built: the node under which each column's next one goes.
    };

    bool prunes() const { return problem_.min_count > 1; }
    Code code(size_t column, Row row) const { return problem_.columns[column].codes[row]; }
    bool is_rare(size_t column, Code code) const { return prunes() && totals_[column][code] < problem_.min_count; }
    Word* state_of(Tree& tree, uint32_t node) const { return &tree.states[node * states_.width]; }

    void clear(Tree& tree, size_t dropped) const {
        tree.nodes.assign(1, {STAR, NONE, NONE, NONE, 0});
        tree.states.assign(states_.width, 0);
        tree.slots.assign(1 << (tree.bits = 4), 0);
        tree.dropped = dropped;
        tree.parents[dropped + 1] = 0;
    }

    static uint32_t& slot(Tree& tree, uint32_t parent, Code code) {
        size_t at = hash_slot(uint64_t(parent) << 32 | code, tree.bits);
        for (uint32_t node; (node = tree.slots[at]); at = (at + 1) & (tree.slots.size() - 1))
            if (tree.nodes[node].code == code && tree.nodes[node].parent == parent) break;
        return tree.slots[at];
    }

    uint32_t add(Tree& tree, uint32_t parent, Code code, const Word* state) {
        uint32_t& found = slot(tree, parent, code);
        if (found) {
            states_.merge(state_of(tree, found), state);
            return found;
        }
        uint32_t node = found = tree.nodes.size();
        tree.nodes.push_back({code, parent, NONE, tree.nodes[parent].child, 0});
        tree.nodes[parent].child = node;
        tree.states.insert(tree.states.end(), state, state + states_.width);
        if (2 * node > tree.slots.size()) {
            tree.slots.assign(size_t(1) << (tree.bits += 2), 0);
            for (uint32_t at = 1; at <= node; ++at) slot(tree, tree.nodes[at].parent, tree.nodes[at].code) = at;
        }
        return node;
    }

    // The node's children are of `column`. `wanted` is its place in the trie, or NONE if no cell can come from it.
    // The open trees from `first_open` on are those of its ancestors in this tree.
    void walk(Tree& tree, uint32_t node, size_t column, uint32_t wanted, size_t first_open) {
        bool opens = wanted != NONE && trie_.nodes[wanted].next >> column >> 1 && open(tree, node, column);
        size_t fed = open_.size() - opens;  // Its own child tree leaves its children out.
        uint32_t next = wanted == NONE ? NONE : trie_.child(wanted, column);
        for (uint32_t child = tree.nodes[node].child; child != NONE; child = tree.nodes[child].sibling) {
            const Node& at = tree.nodes[child];
            const Word* state = state_of(tree, child);
            for (size_t place = first_open; place < fed; ++place) {
                Tree& into = *open_[place];
                Code code = at.stars >> into.dropped & 1 ? STAR : at.code;
                into.parents[column + 1] = add(into, into.parents[column], code, state);
            }
            bool lives = next != NONE && at.code != STAR && *state >= problem_.min_count;
            if (lives) {
                cell_[column] = at.code;
                if (trie_.nodes[next].cuboid != NONE) states_.write(trie_.nodes[next].cuboid, cell_.data(), state);
            }
            if (at.child != NONE && (lives || open_.size() > first_open))
                walk(tree, child, column + 1, lives ? next : NONE, first_open);
        }
        if (!opens) return;
        std::unique_ptr<Tree> built = std::move(open_.back());
        open_.pop_back();
        walk(*built, 0, column + 1, wanted, open_.size());
        spare_.push_back(std::move(built));
    }

    // False if the child tree would hold nothing but stars.
    bool open(Tree& tree, uint32_t node, size_t dropped) {
        if (prunes() && !find_stars(tree, node, dropped)) return false;
        if (spare_.empty()) spare_.push_back(std::make_unique<Tree>());
        open_.push_back(std::move(spare_.back()));
        spare_.pop_back();
        clear(*open_.back(), dropped);
        return true;
    }

    bool find_stars(Tree& tree, uint32_t node, size_t dropped) {
        below_.clear();
        for (uint32_t child = tree.nodes[node].child; child != NONE; child = tree.nodes[child].sibling)
            count_below(tree, child, dropped + 1);
        bool has_values = false;
        for (auto [at, column] : below_) {
            Node& each = tree.nodes[at];
            bool is_star = is_rare(column, each.code);
            each.stars = (each.stars & ~(Mask(1) << dropped)) | Mask(is_star) << dropped;
            has_values |= !is_star;
        }
        for (auto [at, column] : below_) totals_[column][tree.nodes[at].code] = 0;
        return has_values;
    }

    void count_below(Tree& tree, uint32_t node, uint32_t column) {
        for (uint32_t child = tree.nodes[node].child; child != NONE; child = tree.nodes[child].sibling) {
            if (tree.nodes[child].code != STAR) {
                totals_[column][tree.nodes[child].code] += *state_of(tree, child);
                below_.emplace_back(child, column);
            }
            count_below(tree, child, column + 1);
        }
    }

    const Problem& problem_;
    States states_;
    Trie trie_;
    size_t columns_;
    std::vector<Code> cell_;
    std::vector<std::vector<Word>> totals_;  // The star table: rows by column and code. All zero between uses.
    std::vector<std::pair<uint32_t, uint32_t>> below_;
    std::vector<std::unique_ptr<Tree>> open_, spare_;
};

}  // namespace cube
