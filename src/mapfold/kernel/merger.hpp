// Merges sorted runs with a tree of losers. Equal keys come out in the order of their runs.
//
// The merger borrows one frame of each run. The caller keeps that frame alive until it supplies the next.
#pragma once

#include <vector>

#include "record.hpp"

namespace mapfold {

class Merger {
   public:
    void resize(size_t runs) {
        if (runs > kRunMask) throw std::invalid_argument("too many runs for one merge");
        cursors_.assign(runs, Cursor{});
        tree_.assign(std::max<size_t>(runs, 1), kEnded);
    }

    // Gives a run its next frame; an empty one ends the run. Follow with `build` or `replay`.
    void supply(size_t run, const uint8_t* frame, size_t size) {
        cursors_[run].start = size ? frame : nullptr;
        cursors_[run].end = size ? frame + size : nullptr;
    }

    void build() {
        if (!cursors_.empty()) tree_[0] = play(1);
    }

    MAPFOLD_INLINE bool ended() const { return tree_[0].length() == kEnded.length(); }
    MAPFOLD_INLINE size_t run() const { return tree_[0].run(); }
    MAPFOLD_INLINE const Record& head() const { return cursors_[run()].record; }

    // Makes the head's group, of which `first` is a lasting copy, the one that `head_is_in_group` asks about.
    MAPFOLD_INLINE void mark_group(const Record& first) {
        group_ = first;
        group_rank_ = tree_[0];
        rank_is_group_ = head().group == head().key && group_rank_.length() != kLong;
    }

    MAPFOLD_INLINE bool head_is_in_group() const {
        const Record& record = head();
        if (rank_is_group_ && record.group == record.key) return !tree_[0].differs_from(group_rank_);
        return has_group(record, group_.bytes, group_.group);
    }

    MAPFOLD_INLINE void copy_head(Buffer& frame) const {
        const Cursor& cursor = cursors_[run()];
        frame.append(cursor.start, size_t(cursor.record.end() - cursor.start));
    }

    // Drops the head. Returns false when that used up its run's frame: then `supply` that run and `replay`.
    MAPFOLD_INLINE bool pop() {
        Cursor& cursor = cursors_[run()];
        cursor.start = cursor.record.end();
        if (MAPFOLD_RARELY(cursor.start == cursor.end)) return false;
        __builtin_prefetch(cursor.start + 256);
        replay();
        return true;
    }

    MAPFOLD_INLINE void replay() {
        const size_t from = run();
        Rank winner = read(from);
        if (!winner.differs_from(tree_[0]) && winner.length() != kLong) return;  // The same key again still wins.
        for (size_t node = (from + cursors_.size()) / 2; node; node /= 2) {
            const Rank rival = tree_[node];
            // A mask, because which side wins is as good as random and a branch would be mispredicted.
            const uint64_t swaps = -uint64_t(precedes(rival, winner));
            const uint64_t high = (winner.high ^ rival.high) & swaps, low = (winner.low ^ rival.low) & swaps;
            tree_[node] = {rival.high ^ high, rival.low ^ low};
            winner = {winner.high ^ high, winner.low ^ low};
        }
        tree_[0] = winner;
    }

   private:
    // The key's first 13 bytes, then its length (14 stands for "longer"), then the run. Comparing two ranks
    // settles their order unless both keys are long and share those bytes.
    struct Rank {
        uint64_t high, low;  // GCC keeps one 128-bit integer on the stack.

        MAPFOLD_INLINE size_t run() const { return size_t(low & kRunMask); }
        MAPFOLD_INLINE uint8_t length() const { return uint8_t(low >> 16); }
        MAPFOLD_INLINE uint64_t differs_from(Rank other) const { return (high ^ other.high) | (low ^ other.low) >> 16; }
    };
    static constexpr size_t kRankBytes = 13, kLong = kRankBytes + 1;
    static constexpr uint64_t kRunMask = 0xffff;
    static constexpr Rank kEnded{UINT64_MAX, ~kRunMask};

    struct Cursor {
        const uint8_t *start, *end;
        Record record;
    };

    MAPFOLD_INLINE Rank read(size_t run) {
        Cursor& cursor = cursors_[run];
        if (MAPFOLD_RARELY(!cursor.start)) return {kEnded.high, kEnded.low | run};
        const Record& record = cursor.record = unpack(cursor.start);
        if (MAPFOLD_RARELY(record.end() > cursor.end)) throw std::invalid_argument("a frame ends inside a record");
        const size_t size = std::min<size_t>(record.key, kRankBytes);
        uint8_t padded[16];
        const uint8_t* key = record.bytes;
        if (MAPFOLD_RARELY(cursor.end - key < 16)) {  // Frames have no slack.
            std::memset(padded, 0, sizeof padded);
            key = static_cast<uint8_t*>(std::memcpy(padded, key, size));
        }
        const uint64_t high = __builtin_bswap64(load_first(key, size));
        const uint64_t low = __builtin_bswap64(load_first(key + 8, size > 8 ? size - 8 : 0));
        return {high, low | std::min<size_t>(record.key, kLong) << 16 | run};
    }

    MAPFOLD_INLINE bool precedes(Rank a, Rank b) const {
        // One branch for both conditions, as equal short keys are common and come unpredictably.
        if (MAPFOLD_RARELY(!(a.differs_from(b) | (a.length() ^ kLong)))) {
            const Record &left = cursors_[a.run()].record, &right = cursors_[b.run()].record;
            if (const int order = compare_bytes(left.bytes, left.key, right.bytes, right.key)) return order < 0;
        }
        return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low));
    }

    Rank play(size_t node) {
        if (node >= cursors_.size()) return read(node - cursors_.size());
        Rank winner = play(2 * node), loser = play(2 * node + 1);
        if (precedes(loser, winner)) std::swap(winner, loser);
        tree_[node] = loser;
        return winner;
    }

    Record group_{};
    Rank group_rank_{};
    bool rank_is_group_ = false;
    std::vector<Cursor> cursors_;
    std::vector<Rank> tree_{kEnded};  // The winner, then the loser of each match.
};

}  // namespace mapfold
