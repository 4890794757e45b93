// edgebayes.head._kernels. Sizes are checked here, before they reach the engine.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <map>
#include <optional>

#include "head/draws.h"
#include "head/engine.h"
#include "head/mix.h"

namespace py = pybind11;

namespace edgebayes::head {
namespace {

using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

[[noreturn]] void refuse_shape(const std::string& wanted, const Array& array) {
  throw std::invalid_argument("expected " + wanted + ", got shape " +
                              std::string(py::str(array.attr("shape"))));
}

Array as_floats(py::handle object) {
  if (Array::check_(object)) return py::reinterpret_borrow<Array>(object);
  const py::array array = py::array::ensure(object);
  if (!array || std::string_view("fiub").find(array.dtype().kind()) == std::string_view::npos) {
    const py::object given = array ? py::object(array.dtype()) : py::type::of(object);
    throw std::invalid_argument("expected an array of real numbers, got " +
                                std::string(py::str(given)));
  }
  return Array(array);
}

constexpr int kMostMapValues = 1 << 22;

using AxisFields = std::array<int, 4>;

Axis axis_of(const AxisFields& fields) {
  for (const int field : fields)
    require(field >= 0 && field <= kMostMapValues, "maps are too large");
  const Axis axis{fields[0], fields[1], fields[2], fields[3]};
  require(axis.length > 0 && axis.stride > 0 && axis.size > 0 && axis.size <= padded_length(axis),
          "a window does not fit its maps");
  return axis;
}

// Collects a head's layers, and keeps their arrays alive.
class Layers {
 public:
  explicit Layers(int width) : features(width), width_(width) {
    require(features > 0, "a head needs at least one feature");
  }

  void add_dense(const Array& weight_mean, const Array& bias_mean,
                 const std::optional<Array>& weight_std, const std::optional<Array>& bias_std) {
    const Dense layer = weights(width_, weight_mean, bias_mean, weight_std, bias_std);
    layers.emplace_back(layer);
    width_ = layer.outputs;
  }

  void add_convolution(const Array& weight_mean, const Array& bias_mean,
                       const std::optional<Array>& weight_std, const std::optional<Array>& bias_std,
                       int channels, const AxisFields& down, const AxisFields& across) {
    const Window window = window_of(channels, down, across);
    const Dense kernels = weights(taps_in(window), weight_mean, bias_mean, weight_std, bias_std);
    require(int64_t{kernels.outputs} * positions(window) <= kMostMapValues, "maps are too large");
    layers.emplace_back(Convolution{window, kernels});
    width_ = kernels.outputs * positions(window);
  }

  void add_max_pool(int channels, const AxisFields& down, const AxisFields& across) {
    const Window window = window_of(channels, down, across);
    layers.emplace_back(MaxPool{window});
    width_ = channels * positions(window);
  }

  void add_winners(int units, int places) {
    require(units >= 2 && units <= kMostUnits && places > 0 && width_ <= kMostMapValues &&
                width_ % (int64_t{units} * places) == 0,
            "the blocks of winners do not fit the layer before them");
    layers.emplace_back(Winners{units, places});
  }

  void add_activation(const std::string& function, float slope) {
    static const std::map<std::string, Function> kFunctions = {
        {"relu", Function::kRelu},      {"leaky_relu", Function::kLeakyRelu},
        {"elu", Function::kElu},        {"gelu", Function::kGelu},
        {"silu", Function::kSilu},      {"tanh", Function::kTanh},
        {"sigmoid", Function::kSigmoid}};
    require(kFunctions.count(function), "unknown activation function");
    layers.emplace_back(Activation{kFunctions.at(function), slope});
  }

  void add_dropout(double rate) { layers.emplace_back(Dropout{rate}); }

  void add_affine(const Array& scale, const Array& shift) {
    layers.emplace_back(Affine{keep(scale, width_), keep(shift, width_)});
  }

  int features;
  std::vector<Layer> layers;

 private:
  Dense weights(int inputs, const Array& weight_mean, const Array& bias_mean,
                const std::optional<Array>& weight_std, const std::optional<Array>& bias_std) {
    const py::ssize_t outputs = bias_mean.size(), count = outputs * inputs;
    return {inputs,
            static_cast<int>(outputs),
            keep(weight_mean, count),
            keep(bias_mean, outputs),
            keep(weight_std, count),
            keep(bias_std, outputs)};
  }

  Window window_of(int channels, const AxisFields& down, const AxisFields& across) const {
    const Window window{channels, axis_of(down), axis_of(across)};
    const double padded_area = 1. * padded_length(window.down) * padded_length(window.across);
    require(channels > 0 && channels * padded_area <= kMostMapValues, "maps are too large");
    require(channels * window.down.length * window.across.length == width_,
            "the maps do not fit the layer before them");
    return window;
  }

  const float* keep(const std::optional<Array>& array, py::ssize_t size) {
    if (!array) return nullptr;
    require(size > 0 && size <= 1 << 30 && array->size() == size, "a layer has the wrong size");
    return arrays_.emplace_back(*array).data();
  }

  int width_;
  std::vector<Array> arrays_;
};

Engine::Batch batch_of(const Engine& engine, const Array& features, uint64_t key, int start,
                       int stop) {
  require(0 <= start && start < stop && stop <= engine.samples() && start % kMostLanes == 0,
          "passes must start at a multiple of 16, and lie within the engine's samples");
  if (features.ndim() != 2 || features.shape(1) != engine.features()) {
    refuse_shape("features of shape (N, " + std::to_string(engine.features()) + ")", features);
  }
  return {features.data(), static_cast<size_t>(features.shape(0)), key, start, stop - start};
}

// Calls `write(target)` without the GIL, on a new array of this shape.
template <class Write>
Array new_array(py::array::ShapeContainer shape, Write write) {
  Array array(std::move(shape));
  float* target = array.mutable_data();
  {
    const py::gil_scoped_release release;
    write(target);
  }
  return array;
}

template <class Write>
py::tuple new_summaries(py::ssize_t rows, py::ssize_t classes, Write write) {
  Array entropy(rows), information(rows);
  float *entropies = entropy.mutable_data(), *informations = information.mutable_data();
  const Array probabilities = new_array(
      {rows, classes}, [&](float* target) { write(Summaries{target, entropies, informations}); });
  return py::make_tuple(probabilities, entropy, information);
}

Array engine_logits(const Engine& engine, py::handle features, uint64_t key, int start, int stop) {
  const Array array = as_floats(features);
  const Engine::Batch batch = batch_of(engine, array, key, start, stop);
  return new_array({array.shape(0), py::ssize_t{batch.samples}, py::ssize_t{engine.classes()}},
                   [&](float* target) { engine.logits(batch, target); });
}

py::tuple engine_summarise(const Engine& engine, py::handle features, uint64_t key, int start,
                           int stop) {
  const Array array = as_floats(features);
  const Engine::Batch batch = batch_of(engine, array, key, start, stop);
  return new_summaries(batch.rows, engine.classes(),
                       [&](const Summaries& out) { engine.summarise(batch, out); });
}

py::tuple engine_summarise_one(const Engine& engine, py::handle row, uint64_t key) {
  const Array array = as_floats(row);
  if (array.ndim() != 1 || array.shape(0) != engine.features()) {
    refuse_shape("features of shape (" + std::to_string(engine.features()) + ",)", array);
  }
  float entropy, information;
  const Array probabilities = new_array({engine.classes()}, [&](float* target) {
    engine.summarise({array.data(), 1, key, 0, engine.samples()}, {target, &entropy, &information});
  });
  const float* first = probabilities.data();
  const float* best = std::max_element(first, first + engine.classes());
  return py::make_tuple(probabilities, best - first, *best, entropy, information);
}

bool is_count(py::ssize_t length) { return length > 0 && length <= 1 << 26; }

Array softmax_of(py::handle logits) {
  const Array array = as_floats(logits);
  const py::ssize_t classes = array.ndim() ? array.shape(array.ndim() - 1) : 0;
  if (!is_count(classes)) refuse_shape("logits of shape (..., classes)", array);
  return new_array({array.shape(), array.shape() + array.ndim()}, [&](float* target) {
    softmax(array.data(), array.size() / classes, classes, target);
  });
}

py::tuple summary_of(py::handle probabilities) {
  const Array array = as_floats(probabilities);
  if (array.ndim() != 3 || !is_count(array.shape(1)) || !is_count(array.shape(2))) {
    refuse_shape("probabilities of shape (N, samples, classes)", array);
  }
  return new_summaries(array.shape(0), array.shape(2), [&](const Summaries& out) {
    summarise(array.data(), array.shape(0), array.shape(1), array.shape(2), out);
  });
}

template <void (*kDraw)(const DrawRequest&, float*)>
Array drawn(uint64_t key, uint64_t layer, int samples, py::ssize_t width) {
  return new_array({py::ssize_t{samples}, width}, [&](float* target) {
    kDraw({mix(key, layer), samples, static_cast<size_t>(width)}, target);
  });
}

Array drawn_weights(uint64_t key, uint64_t layer, int samples, const Array& mean,
                    const Array& std) {
  require(mean.size() == std.size(), "the means and standard deviations differ in size");
  return new_array({py::ssize_t{samples}, mean.size()}, [&](float* target) {
    const DrawRequest request{mix(key, layer), samples, static_cast<size_t>(mean.size())};
    draw_weights(request, mean.data(), std.data(), target);
  });
}

void translate(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::invalid_argument& refusal) {
    py::set_error(py::module_::import("edgebayes.errors").attr("InputError"), refusal.what());
  }
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  py::register_local_exception_translator(translate);

  module.def("simd_level", [] { return simd::level_name(simd::active_level()); });
  module.def("cap_simd", [](const char* name) { simd::cap_level(simd::parse_level(name)); });

  module.def("stream_key", stream_key);
  module.def("draw_normal", drawn<draw_normal>);
  module.def("draw_uniform", drawn<draw_uniform>);
  module.def("draw_weights", drawn_weights);
  module.def("softmax", softmax_of);
  module.def("summarise", summary_of);

  py::class_<Layers>(module, "Layers")
      .def(py::init<int>())
      .def("add_dense", &Layers::add_dense)
      .def("add_convolution", &Layers::add_convolution)
      .def("add_max_pool", &Layers::add_max_pool)
      .def("add_winners", &Layers::add_winners)
      .def("add_activation", &Layers::add_activation)
      .def("add_dropout", &Layers::add_dropout)
      .def("add_affine", &Layers::add_affine);

  py::class_<Engine>(module, "Engine")
      .def(py::init([](const Layers& head, int samples, bool draw_weights, float temperature,
                       int threads, std::optional<uint64_t> key) {
        require(samples > 0 && threads > 0, "samples and threads must be positive");
        const py::gil_scoped_release release;
        return std::make_unique<Engine>(head.features, head.layers,
                                        Sampling{samples, draw_weights, temperature, threads, key});
      }))
      .def("logits", engine_logits)
      .def("summarise", engine_summarise)
      .def("summarise_one", engine_summarise_one);
}

}  // namespace edgebayes::head
