// The table of instructions.
//
// Each has a native case, which gives a value or declines, having changed nothing. Its parameters say what it takes:
// the registers a, b and c, or the whole instruction. When it declines, the instruction's fallback is called.
//
//   VALUE(name, function)  Puts the result in `out`.
//   TEST(name, function)   The same; and `jump_if_name` or `jump_unless_name` goes to `target` by the result.
//   CALL(name, function)   As VALUE, if the register `callee` holds the built-in function `expected`.
//   FLOW(name)             Written out in machine.hpp.
#pragma once

#include "attributes.hpp"
#include "csv_line.hpp"
#include "encoding.hpp"
#include "formatting.hpp"
#include "iteration.hpp"
#include "json_reading.hpp"
#include "json_writing.hpp"
#include "patterns.hpp"

// clang-format off
#define MAPFOLD_OPERATIONS(VALUE, TEST, CALL, FLOW) \
    FLOW(jump)          /* To `target`. */ \
    FLOW(repeat)        /* The same at the end of a loop, where the heap may be collected and signals are seen. */ \
    FLOW(move)          /* `a` to `out`. */ \
    FLOW(take)          /* The same, and `a` is cleared. */ \
    FLOW(clear)         /* Unbinds the operands. */ \
    FLOW(release)       /* The same for those that hold objects, if any object's end could be noticed. */ \
    FLOW(python)        /* Has no native case. */ \
    FLOW(unpack)        /* The items of `a` to the operands. The fallback gives a tuple of them. */ \
    FLOW(next)          /* The next item of the iterator at `a` to `out`, and on to `target`; or else falls through. */ \
    FLOW(record)        /* The source's next record to `out`, and on to `target`; or else stops. With `number`, it is a key, and `b` takes its values. */ \
    FLOW(trace)         /* Adds its line to the traceback of the exception that was thrown. */ \
    FLOW(raise)         /* Stops with the exception that was thrown. */ \
    FLOW(suspend)       /* Stops with the record `a`, for a sink or a stream that takes only objects. */ \
    FLOW(emit_pair)     /* Stages the key `a` and the value `b`, in the order of `c`. */ \
    FLOW(emit_pairs)    /* Runs ahead in a loop over the iterator at `a` that only emits its item `out` with `b`. */ \
    FLOW(stage_pair)    /* The same, but it is counted only by the `emit_staged` that follows. */ \
    FLOW(emit_staged)   /* In the partition `a`. */ \
    FLOW(check_key)     /* Raises what encoding the key `a` would. */ \
    FLOW(emit_ordered)  /* Stages the record `a`, in the order of `b` if that is bound. */ \
    FLOW(emit_line) FLOW(emit_value) FLOW(emit_kept) FLOW(emit_sorted_pair) FLOW(emit_nothing) \
    FLOW(emit_unboxed)  /* Offers the record `a` to the sink's own `stage_unboxed`, and boxes it if that declines. */ \
    FLOW(emit_combined) /* Gives a combiner's value `b` to the collector, if its key `a` is the key `c`. */ \
    FLOW(probe)         /* Starts the join's Matches `c` on the key `a` and the value `b`. */ \
    \
    VALUE(get_global, get_global) VALUE(set_global, set_global) VALUE(check_bound, check_bound) \
    VALUE(get_cell, get_cell) VALUE(read_cell, read_cell) VALUE(write_cell, write_cell) VALUE(make_cell, make_cell) \
    VALUE(get_attribute, get_attribute) VALUE(set_attribute, set_attribute) VALUE(find_method, find_method) \
    VALUE(make_instance, make_instance) VALUE(swap_handled, swap_handled) \
    TEST(function, is_function) TEST(method, is_method) TEST(plain_class, is_plain_class) TEST(caught, is_caught_by) \
    TEST(unbound, is_unbound) TEST(pair, is_pair) TEST(list, is_list) TEST(property, is_property) TEST(unboxed_list, is_unboxed_list) \
    TEST(plain_iterable, is_plain_iterable) \
    \
    TEST(true, truth) VALUE(not, logical_not) TEST(is, identical) TEST(in, contains) TEST(not_in, lacks) \
    TEST(eq, equal) TEST(ne, unequal) TEST(lt, less) TEST(le, at_most) TEST(gt, greater) TEST(ge, at_least) \
    VALUE(add, add) VALUE(iadd, add_in_place) VALUE(sub, subtract) VALUE(mul, multiply) VALUE(imul, multiply_in_place) \
    VALUE(truediv, divide) VALUE(floordiv, floor_divide) VALUE(mod, modulo) VALUE(pow, power) VALUE(neg, negate) \
    VALUE(lshift, shift_left) VALUE(rshift, shift_right) VALUE(and, bit_and) VALUE(or, bit_or) VALUE(xor, bit_xor) \
    VALUE(invert, invert) \
    \
    VALUE(make_tuple, make_sequence<Kind::kTuple>) VALUE(make_list, make_sequence<Kind::kList>) \
    VALUE(make_dict, make_dict) VALUE(make_set, make_set) VALUE(join_text, join_operands) VALUE(to_text, call_format) \
    VALUE(get_item, get_item) VALUE(set_item, set_item) VALUE(get_slice, get_slice) VALUE(get_strided, get_strided) \
    VALUE(delete_item, delete_item) VALUE(iterate, iterate) VALUE(tally, tally) VALUE(add_to_sum, add_to_sum) VALUE(end_sum, end_sum) \
    VALUE(add_integers, add_integers) VALUE(list_to_sort, list_to_sort) \
    VALUE(iterate_view, walk_for_call<iterate_uncommon>) VALUE(iterate_range, walk_for_call<iterate_range>) \
    VALUE(iterate_columns, walk_for_call<transpose>) VALUE(list_values, list_values) \
    VALUE(iterate_matches, walk_for_call<call_finditer>) VALUE(merge_dict, merge_dict) \
    \
    CALL(next, call_next) CALL(len, call_len) CALL(int, call_int) CALL(float, call_float) CALL(format, call_format) CALL(bool, truth) \
    CALL(abs, call_abs) CALL(round, call_round) CALL(divmod, call_divmod) CALL(ord, call_ord) CALL(chr, call_chr) \
    CALL(min, extreme<false>) CALL(max, extreme<true>) CALL(type, call_type) CALL(isinstance, call_isinstance) \
    CALL(list, call_list) CALL(tuple, call_tuple) CALL(set, make_set) CALL(dict, call_dict) \
    CALL(counter, make_dict) CALL(defaultdict, call_defaultdict) CALL(decimal, call_decimal) CALL(add_count, add_count) \
    CALL(encode_key, call_encode_key) \
    CALL(named_tuple, make_named_tuple) CALL(fromkeys, call_fromkeys) CALL(fsum, call_fsum) \
    CALL(sqrt, from_libm<std::sqrt>) CALL(exp, from_libm<std::exp>) CALL(log, call_log) CALL(log2, from_libm<std::log2>) \
    CALL(log10, from_libm<std::log10>) CALL(log1p, from_libm<std::log1p>) CALL(fabs, from_libm<std::fabs>) \
    CALL(sin, from_libm<std::sin>) CALL(cos, from_libm<std::cos>) CALL(tan, from_libm<std::tan>) \
    CALL(asin, from_libm<std::asin>) CALL(acos, from_libm<std::acos>) CALL(atan, from_libm<std::atan>) \
    CALL(tanh, from_libm<std::tanh>) CALL(atan2, call_atan2) CALL(math_pow, call_math_pow) \
    CALL(floor, rounded<std::floor>) CALL(ceil, rounded<std::ceil>) CALL(trunc, rounded<std::trunc>) \
    CALL(radians, call_radians) CALL(degrees, call_degrees) \
    CALL(isnan, call_isnan) CALL(isinf, call_isinf) CALL(isfinite, call_isfinite) \
    \
    CALL(split, call_any_split) CALL(rsplit, call_rsplit) CALL(splitlines, call_splitlines) CALL(join, call_join) \
    CALL(partition, partition<false>) CALL(rpartition, partition<true>) CALL(replace, call_replace) \
    CALL(strip, (strip<true, true>)) CALL(lstrip, (strip<true, false>)) CALL(rstrip, (strip<false, true>)) \
    CALL(lower, change_case<false>) CALL(upper, change_case<true>) CALL(casefold, call_casefold) \
    CALL(capitalize, capitalize<false>) CALL(title, capitalize<true>) CALL(zfill, call_zfill) \
    CALL(startswith, test_affix<false>) CALL(endswith, test_affix<true>) \
    CALL(removeprefix, remove_affix<false>) CALL(removesuffix, remove_affix<true>) \
    CALL(find, call_find) CALL(rfind, call_rfind) CALL(count, call_count) CALL(index, call_index) \
    CALL(isalpha, all_in_class<Class::kAlpha>) CALL(isalnum, all_in_class<Class::kAlnum>) \
    CALL(isdecimal, all_in_class<Class::kDecimal>) CALL(isdigit, all_in_class<Class::kDigit>) \
    CALL(isnumeric, all_in_class<Class::kNumeric>) CALL(isspace, all_in_class<Class::kSpace>) \
    CALL(islower, all_in_case<false>) CALL(isupper, all_in_case<true>) CALL(isascii, call_isascii) \
    CALL(encode, call_encode) CALL(decode, call_decode) CALL(str_format, call_str_format) \
    \
    CALL(append, call_append) CALL(extend, call_extend) CALL(pop, call_pop) CALL(insert, call_insert) \
    CALL(reverse, call_reverse) CALL(sort, sort_list) CALL(copy, call_copy) CALL(set_add, call_add) \
    CALL(update, call_update) CALL(total, call_total) CALL(translate, call_translate) \
    CALL(get, call_get) CALL(setdefault, call_setdefault) CALL(most_common, call_most_common) \
    \
    CALL(match, match_once<regex::kMatch>) CALL(fullmatch, match_once<regex::kFullMatch>) \
    CALL(search, match_once<regex::kSearch>) CALL(findall, call_findall) \
    CALL(pattern_split, call_pattern_split) CALL(substitute, call_sub) CALL(group, call_group) CALL(groups, call_groups) \
    CALL(groupdict, call_groupdict) CALL(start, edge_of<0>) CALL(end, edge_of<1>) CALL(span, call_span) \
    \
    CALL(json_loads, call_json_loads) CALL(json_dumps, call_json_dumps) VALUE(json_line, json_line) \
    CALL(read_csv_row, call_read_csv_row) \
    \
    CALL(strptime, call_strptime) CALL(fromisoformat, call_fromisoformat) CALL(strftime, call_strftime) \
    CALL(isoformat, call_isoformat) CALL(inert_method, call_inert_method) \
    CALL(date, call_date<false>) CALL(datetime, call_date<true>) CALL(timedelta, call_timedelta)
// clang-format on

namespace mapfold::vm {

// As the kernel's `add_count`.
inline Value add_count(Heap& heap, Instruction& step) {
    const Value counts = *step.a, name = *step.b, amount = *step.c;
    if (!dict_in(counts) || !name.is(Kind::kText) || !amount.is(Kind::kInt)) return {};
    const Owned key(box(heap, name));
    PyObject* before = PyDict_GetItem(counts.object(), key.get());
    const Value total = before ? heap.unbox(before) : integer(0);
    int64_t sum;
    if (!total.is(Kind::kInt) || __builtin_add_overflow(total.integer(), amount.integer(), &sum)) return {};
    // No cache depends on a task's counts, so the epoch goes on.
    if (PyDict_SetItem(counts.object(), key.get(), Owned(PyLong_FromLongLong(sum)).get())) throw PythonError();
    return none();
}

template <auto kFunction>
MAPFOLD_INLINE Value apply(Heap& heap, Instruction& step) {
    using Function = decltype(kFunction);
    const auto read = [](const Value* from) { return Value{from->head, from->bits}; };
    if constexpr (std::is_invocable_v<Function, Heap&, Instruction&>) {
        return kFunction(heap, step);
    } else if constexpr (std::is_invocable_v<Function, Heap&, Value>) {
        return kFunction(heap, read(step.a));
    } else if constexpr (std::is_invocable_v<Function, Heap&, Value, Value>) {
        return kFunction(heap, read(step.a), read(step.b));
    } else {
        return kFunction(heap, read(step.a), read(step.b), read(step.c));
    }
}

inline std::vector<std::string> operation_names() {
#define MAPFOLD_PLAIN(name, function) #name,
#define MAPFOLD_TEST(name, function) "test_" #name, "jump_if_" #name, "jump_unless_" #name,
#define MAPFOLD_CALL(name, function) "call_" #name,
#define MAPFOLD_FLOW(name) #name,
    return {MAPFOLD_OPERATIONS(MAPFOLD_PLAIN, MAPFOLD_TEST, MAPFOLD_CALL, MAPFOLD_FLOW)};
#undef MAPFOLD_PLAIN
#undef MAPFOLD_TEST
#undef MAPFOLD_CALL
#undef MAPFOLD_FLOW
}

}  // namespace mapfold::vm
