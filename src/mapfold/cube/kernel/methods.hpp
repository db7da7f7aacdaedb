// Runs a method by its number.
#pragma once

#include "buc.hpp"
#include "multiway.hpp"
#include "pipeline.hpp"
#include "star.hpp"

namespace cube {

enum Method { MULTIWAY, PIPELINE, BUC, STAR };

template <template <class> class Packed>
void run_packed(const Problem& problem, Sink& sink) {
    std::vector<unsigned> widths = problem.code_bits();
    unsigned bits = std::accumulate(widths.begin(), widths.end(), 0u);
    if (bits < 64) Packed<uint64_t>(problem, sink).run();
    else if (bits < 128) Packed<Wide>(problem, sink).run();
    else throw std::invalid_argument("a cell's codes do not fit one key");
}

inline void run(Method method, const Problem& problem, Sink& sink) {
    try {
        switch (method) {
            case MULTIWAY: run_packed<Multiway>(problem, sink); break;
            case PIPELINE: run_packed<Pipeline>(problem, sink); break;
            case BUC: Buc(problem, sink).run(); break;
            case STAR: StarCubing(problem, sink).run(); break;
        }
        sink.flush();
    } catch (const Stopped&) {
        // Whoever stopped it has the reason.
    }
}

inline void add_holistic(Problem& problem, Kind kind, Column ranks, double parameter) {
    problem.holistics.emplace_back(kind, ranks, parameter, problem.rows);
}

}  // namespace cube
