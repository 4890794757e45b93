// Checks every array against the shape that the kernels will assume, then calls them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <string>

#include "sequence/front_end.h"
#include "sequence/kernels.h"

namespace edgebayes::sequence {
namespace {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

const Kernels& kernels() { return EDGEBAYES_DISPATCH(kKernels); }

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

void require_shape(const char* name, const py::array& array, std::initializer_list<size_t> shape) {
  if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(),
                  [](size_t wanted, py::ssize_t length) { return wanted == size_t(length); })) {
    throw py::value_error(std::string(name) + " has the wrong shape");
  }
}

template <class Real>
size_t tiles(size_t lanes) {
  return lanes / kTileLanes<Real> + (lanes % kTileLanes<Real> > 0);
}

template <class Real>
Sequences<Real> make_sequences(size_t width, const Array<Real>& frames,
                               const Array<int64_t>& offsets) {
  require_shape("frames", frames, {size_t(frames.shape(0)), width});
  require(offsets.ndim() == 1 && offsets.size() > 0, "offsets has the wrong shape");
  const int64_t *begin = offsets.data(), *end = begin + offsets.size();
  require(*begin >= 0 && end[-1] <= frames.shape(0) && std::is_sorted(begin, end),
          "offsets must rise within the frames");
  return {frames.data(), begin, size_t(offsets.size() - 1)};
}

Bank make_bank(const Shape& shape, size_t models, const Array<float>& gaussians,
               const Array<float>& chains) {
  constexpr size_t kLanes = kTileLanes<float>;
  const size_t components = shape.states * shape.mixtures;
  const size_t count =
      models <= kFewModels ? tiles<float>(models * components) : tiles<float>(models) * components;
  require_shape("gaussians", gaussians, {count, shape.gaussian_rows, kLanes});
  require_shape("chains", chains, {tiles<float>(models), shape.chain_rows, kLanes});
  return {shape, models, gaussians.data(), chains.data()};
}

Array<double> score(const Shape& shape, size_t models, const Array<float>& gaussians,
                    const Array<float>& chains, const Array<float>& frames,
                    const Array<int64_t>& offsets) {
  const Bank bank = make_bank(shape, models, gaussians, chains);
  const Sequences<float> sequences = make_sequences(shape.features, frames, offsets);
  Array<double> result({sequences.count, models});
  double* log_likelihoods = result.mutable_data();
  {
    const py::gil_scoped_release release;
    kernels().score(bank, sequences, log_likelihoods);
  }
  return result;
}

void advance(const Shape& shape, size_t models, const Array<float>& gaussians,
             const Array<float>& chains, const Array<float>& frames, size_t age,
             Array<float>& message, Array<double>& log_likelihoods) {
  const Bank bank = make_bank(shape, models, gaussians, chains);
  const size_t count = frames.shape(0);
  require_shape("frames", frames, {count, shape.features});
  require_shape("message", message, {tiles<float>(models), shape.message_rows, kTileLanes<float>});
  require_shape("log_likelihoods", log_likelihoods, {models});
  float* state = message.mutable_data();
  double* sums = log_likelihoods.mutable_data();
  const py::gil_scoped_release release;
  kernels().advance(bank, frames.data(), count, age, state, sums);
}

double forward_backward(const Shape& shape, const Array<double>& gaussians,
                        const Array<double>& chain, const Array<double>& frames,
                        const Array<int64_t>& offsets, Array<double>& chain_counts,
                        Array<double>& moments, std::optional<Array<double>> state_posteriors,
                        std::optional<Array<double>> lag_posteriors) {
  const Sequences<double> sequences = make_sequences(shape.features, frames, offsets);
  require_shape(
      "gaussians", gaussians,
      {shape.mixtures, tiles<double>(shape.states), shape.gaussian_rows, kTileLanes<double>});
  require_shape("chain", chain, {shape.chain_rows});
  require_shape("chain_counts", chain_counts, {shape.chain_rows});
  require_shape("moments", moments, {shape.states, shape.mixtures, shape.moment_rows});
  Expectations out{chain_counts.mutable_data(), moments.mutable_data(), nullptr, nullptr};
  if (state_posteriors && lag_posteriors) {
    require_shape("state_posteriors", *state_posteriors, {size_t(frames.shape(0)), shape.states});
    require_shape("lag_posteriors", *lag_posteriors, {size_t(frames.shape(0)), shape.lags});
    out.state_posteriors = state_posteriors->mutable_data();
    out.lag_posteriors = lag_posteriors->mutable_data();
  }
  const py::gil_scoped_release release;
  return kernels().forward_backward({shape, gaussians.data(), chain.data()}, sequences, out);
}

py::tuple derive(const Array<int64_t>& kept, const Array<double>& centre,
                 const Array<double>& scale, const Array<float>& spans,
                 const Array<float>& motion_scale, const Array<double>& frames,
                 const Array<int64_t>& offsets, Array<double>& memory) {
  const size_t width = frames.shape(1), channels = kept.size(), span_count = spans.size();
  const Sequences<double> sequences = make_sequences(width, frames, offsets);
  require(std::all_of(kept.data(), kept.data() + channels, [&](size_t i) { return i < width; }),
          "a kept channel is not in the frames");
  require(offsets.at(0) == 0 && offsets.at(sequences.count) == frames.shape(0),
          "offsets must span the frames");
  require_shape("centre", centre, {channels});
  require_shape("scale", scale, {channels});
  require_shape("motion_scale", motion_scale, {span_count, channels});
  require_shape("memory", memory, {2 + 2 * span_count, channels});
  Array<float> features({size_t(frames.shape(0)), (1 + span_count) * channels});
  Array<int64_t> tallies({sequences.count, size_t{3}});
  const FrontEnd front_end{width,         channels,     span_count,   kept.data(),
                           centre.data(), scale.data(), spans.data(), motion_scale.data()};
  const Derived out{features.mutable_data(), tallies.mutable_data(), memory.mutable_data()};
  {
    const py::gil_scoped_release release;
    derive_features(front_end, sequences, out);
  }
  return py::make_tuple(features, tallies);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  module.def("simd_level", [] { return simd::level_name(simd::active_level()); });
  module.def("cap_simd_level", [](const char* name) { simd::cap_level(simd::parse_level(name)); });
  py::class_<Shape>(module, "Shape")
      .def(py::init<size_t, size_t, size_t, size_t, bool>(), "lags"_a, "states"_a, "mixtures"_a,
           "features"_a, "full_covariance"_a)
      .def_readonly("message_rows", &Shape::message_rows)
      .def_readonly("moment_rows", &Shape::moment_rows);
  module.def("score", &score, "shape"_a, "models"_a, "gaussians"_a, "chains"_a, "frames"_a,
             "offsets"_a);
  // A converted copy of an output would silently swallow the result.
  module.def("derive", &derive, "kept"_a, "centre"_a, "scale"_a, "spans"_a, "motion_scale"_a,
             "frames"_a, "offsets"_a, "memory"_a.noconvert());
  module.def("advance", &advance, "shape"_a, "models"_a, "gaussians"_a, "chains"_a, "frames"_a,
             "age"_a, "message"_a.noconvert(), "log_likelihoods"_a.noconvert());
  module.def("forward_backward", &forward_backward, "shape"_a, "gaussians"_a, "chain"_a, "frames"_a,
             "offsets"_a, "chain_counts"_a.noconvert(), "moments"_a.noconvert(),
             "state_posteriors"_a.noconvert() = py::none(),
             "lag_posteriors"_a.noconvert() = py::none());
}

}  // namespace edgebayes::sequence
