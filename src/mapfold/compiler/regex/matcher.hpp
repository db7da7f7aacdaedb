// Runs a compiled pattern over valid UTF-8, and finds what `re` would find or declines.
//
// It backtracks in the order that `re` does, on a stack of fixed size and with a budget of steps. Offsets count
// bytes, and are always between characters.
#pragma once

#include "program.hpp"

#include <memory>

namespace mapfold::regex {

enum Mode { kMatch, kFullMatch, kSearch };
enum Outcome { kMissing, kFound, kDeclined };

// For one thread at a time. In each method, `ascii` promises that the text is pure ASCII.
class Matcher {
   public:
    // `program` comes from program_of, and is not needed afterwards.
    explicit Matcher(Span program) : program_(program), stack_(new Frame[kMostFrames]) {}

    size_t groups() const { return program_.groups; }

    // Looks from `start`, as finditer continues. With `must_advance`, an empty match at `start` does not count.
    // `spans` has room for 2 * (groups() + 1) offsets. On kFound it holds each group's start and end, or -1 and -1.
    MAPFOLD_INLINE Outcome run(Mode mode, Span text, bool ascii, size_t start, bool must_advance, int32_t* spans) {
        steps_left_ = budget(text);
        return run_on_budget(mode, text, ascii, start, must_advance, spans);
    }

    // Calls visit(Span) for each match of a pattern with no groups, as findall lists them. `visit` may use this
    // matcher. Returns false if it declined, perhaps after some visits.
    template <typename Visit>
    MAPFOLD_INLINE bool each_match(Span text, bool ascii, Visit visit) {
        if (program_.whole_run) {
            const size_t least = program_.whole_run->least;
            each_run(*program_.whole_run->members, text, ascii, [&](Span found) {
                if (least == 1 || (ascii ? found.size >= least : has_characters(found, least))) visit(found);
            });
            return true;
        }
        if (program_.groups) return false;
        int64_t steps = budget(text);  // For all the matches together.
        for (int32_t spans[2] = {-1, 0};;) {
            steps_left_ = steps;
            const Outcome outcome = run_on_budget(kSearch, text, ascii, size_t(spans[1]), spans[0] == spans[1], spans);
            if (outcome != kFound) return outcome == kMissing;
            if ((steps = steps_left_) < 0) return false;
            visit(Span{text.data + spans[0], size_t(spans[1] - spans[0])});
        }
    }

   private:
    static constexpr size_t kMostFrames = 1 << 14;
    static constexpr int64_t kBaseSteps = 1 << 17, kStepsPerByte = 64;

    // Something to try, or to undo, when what came after it fails.
    struct Frame {
        static constexpr int32_t kResume = -1, kUndoMark = -2;
        const Instruction* step;
        int32_t at;
        int32_t shortest;  // How far the run at `step` may give back, or one of the constants.
    };

    static int64_t budget(Span text) { return kBaseSteps + kStepsPerByte * int64_t(text.size); }

    MAPFOLD_INLINE static bool has_characters(Span text, size_t least) {
        size_t at = 0;
        for (; least > 1 && at < text.size; --least) at += character_size(text.data[at]);
        return at < text.size;
    }

    // Visits each longest run of members. Finding their edges as bits leaves no branch that depends on a run's size.
    template <typename Visit>
    MAPFOLD_INLINE static void each_run(CharacterSet& members, Span text, bool ascii, Visit visit) {
        const bool decodes = !ascii && members.decodes;
        const uint8_t* begun = nullptr;  // A run that goes on from an earlier 64 bytes.
        for (size_t at = 0; at <= text.size; at += 64) {
            const uint8_t* here = text.data + at;
            uint64_t inside = members.bytes.members_at(text, at);
            if (decodes) inside |= members.wide_members_at(text, at);
            const uint64_t after_inside = inside << 1 | (begun != nullptr);
            uint64_t starts = inside & ~after_inside;
            for (uint64_t ends = ~inside & after_inside; ends; ends &= ends - 1) {
                if (!begun) {
                    begun = here + __builtin_ctzll(starts);
                    starts &= starts - 1;
                }
                visit(Span{begun, size_t(here + __builtin_ctzll(ends) - begun)});
                begun = nullptr;
            }
            if (starts) begun = here + __builtin_ctzll(starts);
        }
    }

    // Moves `at` to the literal's next occurrence.
    MAPFOLD_INLINE static Outcome find(const Literal& literal, Span text, bool ascii, size_t& at) {
        const size_t found = literal.find(text, at);
        if (!ascii && literal.may_have_missed(text, at, found)) return kDeclined;
        if (found == Literal::kAbsent) return kMissing;
        at = found;
        return kFound;
    }

    MAPFOLD_INLINE Outcome run_on_budget(Mode mode, Span text, bool ascii, size_t at, bool must_advance,
                                         int32_t* spans) {
        if (MAPFOLD_RARELY(text.size >= Program::kUnbounded || at > text.size)) return kDeclined;
        if (program_.strategy == Strategy::kWholeLiteral && mode == kSearch) {
            const Outcome outcome = find(*program_.prefix, text, ascii, at);
            spans[0] = int32_t(at);
            spans[1] = int32_t(at + program_.prefix->size);
            return outcome;
        }
        return ascii ? search<true>(mode, text, at, must_advance, spans)
                     : search<false>(mode, text, at, must_advance, spans);
    }

    template <bool kAscii>
    Outcome search(Mode mode, Span text, size_t at, bool must_advance, int32_t* spans) {
        const bool moves = mode == kSearch && program_.strategy != Strategy::kAnchored;
        if (moves && program_.required) {
            size_t from = at;
            if (find(*program_.required, text, kAscii, from) == kMissing) return kMissing;
        }
        spans_ = spans;
        earliest_end_ = mode == kFullMatch ? std::max(text.size, at + must_advance) : at + must_advance;
        // An attempt that fails undoes its marks, so once is enough.
        if (program_.has_optional_groups) std::fill_n(spans + 2, 2 * program_.groups, -1);
        for (;;) {
            if (moves && program_.prefix) {
                const Outcome outcome = find(*program_.prefix, text, kAscii, at);
                if (outcome != kFound) return outcome;
            } else if (moves && at < text.size && !program_.first_bytes->has(text.data[at])) {
                at = program_.first_bytes->find<true>(text, at + 1, text.size);
            }
            spans[0] = int32_t(at);
            leading_end_ = 0;
            const Outcome outcome = attempt<kAscii>(program_.code.data(), text, at, stack_.get());
            if (outcome != kMissing || !moves || at == text.size) return outcome;
            if (program_.opening_word && !leading_end_) leading_end_ = program_.opening_word->run_end<kAscii>(text, at);
            at = std::max(at + (kAscii ? 1 : character_size(text.data[at])), leading_end_);
        }
    }

    // Matches from `step` at `at`, using the stack from `base` up.
    template <bool kAscii>
    Outcome attempt(const Instruction* step, const Span text, size_t at, Frame* const base) {
        static const void* const kLabels[] = {
            &&byte, &&literal, &&character, &&run, &&lazy_run, &&split, &&jump, &&mark, &&undoable_mark,
            &&text_start, &&line_start, &&text_end, &&last_line_end, &&line_end, &&boundary, &&look, &&look_end,
            &&accept, &&switch_,
        };
        Frame* top = base;
#define MAPFOLD_GO(to) goto* kLabels[size_t((step = (to))->op)]
#define MAPFOLD_NEXT_IF(condition) \
    if (!(condition)) goto fail;   \
    MAPFOLD_GO(step + 1)
#define MAPFOLD_PUSH(to, offset, shortest)                                   \
    if (MAPFOLD_RARELY(top == stack_.get() + kMostFrames)) return kDeclined; \
    *top++ = {to, int32_t(offset), int32_t(shortest)}

        MAPFOLD_GO(step);
    byte:
        MAPFOLD_NEXT_IF(at < text.size && text.data[at++] == step->number);
    literal:
        if (!step->literal->is_at(text, at)) {
            if (!kAscii && step->literal->may_have_missed(text, at, at)) return kDeclined;
            goto fail;
        }
        at += step->literal->size;
        MAPFOLD_GO(step + 1);
    character: {
        const size_t size = step->members->member_size<kAscii>(text, at);
        if (!size) goto fail;
        at += kAscii ? 1 : size;
        MAPFOLD_GO(step + 1);
    }
    run: {
        CharacterSet& members = *step->members;
        const size_t start = at;
        size_t shortest = at + step->least;
        if (kAscii || !members.has_wide) {
            at = members.bytes.find<false>(text, at, std::min(at + step->most, text.size));
        } else if (step->least <= 1 && step->most == Program::kUnbounded) {
            at = members.run_end<kAscii>(text, at);  // `shortest` may be inside a character, where no guard passes.
        } else {
            size_t count = 0;
            for (size_t size; count < step->most && (size = members.member_size<kAscii>(text, at));) {
                at += size;
                if (++count == step->least) shortest = at;
            }
            if (count < step->least) shortest = at + 1;
        }
        steps_left_ -= int64_t((at - start) / 8);
        if (step->leading) leading_end_ = at;
        if (at < shortest) goto fail;
        if (step->gives_back[kAscii] && at > shortest) {
            MAPFOLD_PUSH(step, at, shortest);
        }
        MAPFOLD_GO(step + 1);
    }
    lazy_run: {
        const size_t start = at;
        at = step->guard->find<false>(text, at, text.size);
        steps_left_ -= int64_t((at - start) / 8);
        if (const size_t size = step->members->member_size<kAscii>(text, at)) {
            MAPFOLD_PUSH(step, at + size, Frame::kResume);
        }
        MAPFOLD_GO(step + 1);
    }
    switch_:
        if (at < text.size) step += step->skips[text.data[at]];
    split:
        --steps_left_;
        if (at < text.size) {
            if (!step->guard->has(text.data[at])) MAPFOLD_GO(step->second_choice);
            if (!step->second_guard->has(text.data[at])) MAPFOLD_GO(step->target);
        }
        MAPFOLD_PUSH(step->second_choice, at, Frame::kResume);
    jump:
        MAPFOLD_GO(step->target);
    undoable_mark:
        MAPFOLD_PUSH(step, spans_[step->number], Frame::kUndoMark);
    mark:
        spans_[step->number] = int32_t(at);
        MAPFOLD_GO(step + 1);
    text_start:
        MAPFOLD_NEXT_IF(at == 0);
    line_start:
        MAPFOLD_NEXT_IF(at == 0 || text.data[at - 1] == '\n');
    text_end:
        MAPFOLD_NEXT_IF(at == text.size);
    last_line_end:
        MAPFOLD_NEXT_IF(at == text.size || (at + 1 == text.size && text.data[at] == '\n'));
    line_end:
        MAPFOLD_NEXT_IF(at == text.size || text.data[at] == '\n');
    boundary: {
        if (MAPFOLD_RARELY(!text.size && step->negated)) return kDeclined;  // Python 3.14 changed \B on empty text.
        CharacterSet& word = *step->members;
        const bool before = at && word.member_size<kAscii>(text, kAscii ? at - 1 : previous_character(text, at));
        const bool after = word.member_size<kAscii>(text, at);
        MAPFOLD_NEXT_IF((before != after) != step->negated);
    }
    look: {
        size_t from = at, behind = step->least;
        for (; behind && from; --behind) from = kAscii ? from - 1 : previous_character(text, from);
        const Outcome outcome = behind ? kMissing : attempt<kAscii>(step + 1, text, from, top);
        if (outcome == kDeclined || --steps_left_ < 0) return kDeclined;
        if ((outcome == kFound) == step->negated) goto fail;
        MAPFOLD_GO(step->target);
    }
    accept:
        if (at < earliest_end_) goto fail;
        spans_[1] = int32_t(at);
    look_end:
        return kFound;
    fail:
        if (MAPFOLD_RARELY(--steps_left_ < 0)) return kDeclined;
        while (top != base) {
            Frame& frame = *--top;
            if (frame.shortest == Frame::kUndoMark) {
                spans_[frame.step->number] = frame.at;
                continue;
            }
            at = size_t(frame.at);
            if (frame.shortest == Frame::kResume) MAPFOLD_GO(frame.step);
            while (at > size_t(frame.shortest)) {
                if (!frame.step->guard->has(text.data[--at])) continue;
                frame.at = int32_t(at);
                ++top;
                MAPFOLD_GO(frame.step + 1);
            }
        }
        return kMissing;
#undef MAPFOLD_GO
#undef MAPFOLD_NEXT_IF
#undef MAPFOLD_PUSH
    }

    Program program_;
    std::unique_ptr<Frame[]> stack_;
    // The state of one search.
    int32_t* spans_ = nullptr;
    size_t earliest_end_ = 0;
    size_t leading_end_ = 0;  // If this attempt fails, so would any other before here.
    int64_t steps_left_ = 0;
};

}  // namespace mapfold::regex
