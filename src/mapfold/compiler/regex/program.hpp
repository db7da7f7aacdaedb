// A compiled pattern. program.py describes its bytes, and instructions.py the meaning of each instruction.
#pragma once

#include "character_sets.hpp"

namespace mapfold::regex {

enum class Op : uint8_t {
    kByte, kLiteral, kCharacter, kRun, kLazyRun, kSplit, kJump, kMark, kUndoableMark,
    kTextStart, kLineStart, kTextEnd, kLastLineEnd, kLineEnd, kBoundary, kLook, kLookEnd, kAccept,
    kSwitch,  // A split that heads a long chain of them, as a list of keywords makes.
};

enum class Strategy : uint8_t { kFirstByte, kAnchored, kPrefix, kWholeLiteral, kWholeRun };

struct Instruction {
    Op op;
    bool negated;
    bool gives_back[2];  // Whether a shorter run could help: in any text, and in ASCII.
    bool leading;        // An unbounded run that opens the pattern. If it fails here, it fails from further in.
    uint32_t number;     // A byte, or an index of the spans.
    uint32_t least, most;  // A run's bounds. `least` is also how far a lookaround looks behind.
    union {
        CharacterSet* members;
        const Literal* literal;
        const Instruction* target;  // Of a split, the first choice.
    };
    const Instruction* second_choice;
    // The bytes at which a split's choices may match. For a run, `guard` is where what follows may match, and for a
    // lazy run, the members at which it cannot.
    const ByteSet *guard, *second_guard;
    std::vector<uint16_t> skips;  // Of a switch: for each byte, how far on the first split that may match is.
};

// Instructions point into the tables, so a program may be moved but not copied.
struct Program {
    static constexpr uint32_t kUnbounded = INT32_MAX;

    explicit Program(Span bytes) {
        Reader reader(bytes);
        groups = size_t(reader.next());
        strategy = Strategy(reader.next());
        const size_t operand = size_t(reader.next());
        const int32_t required_index = reader.next();
        for (int32_t count = reader.next(); count; --count) byte_sets.emplace_back(reader);
        for (int32_t count = reader.next(); count; --count) character_sets.emplace_back(reader, byte_sets);
        for (int32_t count = reader.next(); count; --count) literals.emplace_back(reader);
        code.resize(size_t(reader.next()));
        size_t marks = 0;
        for (Instruction& step : code) {
            read(reader, step);
            marks += step.op == Op::kMark;
        }
        has_optional_groups = marks < 2 * groups;
        add_switches();
        if (code[0].op == Op::kBoundary && !code[0].negated) opening_word = code[0].members;
        if (required_index >= 0) required = &literals[size_t(required_index)];
        if (strategy == Strategy::kFirstByte) first_bytes = &byte_sets[operand];
        if (strategy == Strategy::kPrefix || strategy == Strategy::kWholeLiteral) prefix = &literals[operand];
        if (strategy == Strategy::kWholeRun) {
            whole_run = &code[operand];
            first_bytes = whole_run->second_guard;
        }
    }
    Program(Program&&) = default;
    Program& operator=(Program&&) = default;

    size_t groups;
    bool has_optional_groups;
    Strategy strategy;
    const ByteSet* first_bytes = nullptr;
    const Literal* prefix = nullptr;
    const Literal* required = nullptr;  // Every match contains it.
    const Instruction* whole_run = nullptr;
    CharacterSet* opening_word = nullptr;  // The pattern opens with \b, so no match starts inside a run of these.
    std::vector<Instruction> code;
    std::vector<ByteSet> byte_sets;
    std::vector<CharacterSet> character_sets;
    std::vector<Literal> literals;

   private:
    void add_switches() {
        const auto next_split = [](const Instruction* step) {
            const bool splits = step && (step->op == Op::kSplit || step->op == Op::kSwitch);
            return splits && step->second_choice > step ? step->second_choice : nullptr;
        };
        for (size_t at = code.size(); at--;) {
            Instruction& step = code[at];
            if (!next_split(next_split(next_split(next_split(&step))))) continue;
            const Instruction& next = *step.second_choice;
            step.op = Op::kSwitch;
            step.skips.resize(256);
            for (size_t byte = 0; byte < 256; ++byte) {
                if (step.guard->has(uint8_t(byte))) continue;
                step.skips[byte] = uint16_t(&next - &step + (next.op == Op::kSwitch ? next.skips[byte] : 0));
            }
        }
    }

    void read(Reader& reader, Instruction& step) {
        step.op = Op(reader.next());
        const int32_t flags = reader.next();
        step.negated = flags & 1;
        step.gives_back[true] = flags & 2;
        step.gives_back[false] = flags & 4;
        step.leading = flags & 8;
        step.number = uint32_t(reader.next());
        step.least = uint32_t(reader.next());
        step.most = uint32_t(reader.next());
        step.guard = &byte_sets[size_t(reader.next())];
        step.second_guard = &byte_sets[size_t(reader.next())];
        switch (step.op) {
            case Op::kLiteral:
                step.literal = &literals[step.number];
                break;
            case Op::kCharacter:
            case Op::kRun:
            case Op::kLazyRun:
            case Op::kBoundary:
                step.members = &character_sets[step.number];
                break;
            case Op::kSplit:
                step.second_choice = &code[step.least];
                [[fallthrough]];
            case Op::kJump:
            case Op::kLook:
                step.target = &code[step.number];
                break;
            default:
                break;
        }
    }
};

}  // namespace mapfold::regex
