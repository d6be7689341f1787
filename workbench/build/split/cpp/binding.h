// Python functions without pybind11's templates: its converters for the usual types are compiled once, into the
// runtime. A signature with any other type does not compile here, and is then built against the real pybind11.
struct _object;

namespace workbench {

using Tensor = at::Tensor;
using TwoTensors = std::tuple<Tensor, Tensor>;
using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;
using FourTensors = std::tuple<Tensor, Tensor, Tensor, Tensor>;

#define WORKBENCH_FOR_EACH_TYPE(_)                                                                                  \
  _(Tensor) _(bool) _(int) _(unsigned) _(long) _(unsigned long) _(long long) _(unsigned long long) _(float)         \
  _(double) _(std::string) _(std::optional<Tensor>) _(std::optional<long>) _(std::optional<double>)                 \
  _(std::vector<Tensor>) _(std::vector<int>) _(std::vector<long>) _(TwoTensors) _(ThreeTensors) _(FourTensors)

struct Converter;
template <class T>
struct Type {};
inline const Converter* converter(Type<void>) { return nullptr; }
#define WORKBENCH_DECLARE(T) const Converter* converter(Type<T>);
WORKBENCH_FOR_EACH_TYPE(WORKBENCH_DECLARE)

constexpr int kMostParameters = 64;

// A function with its type erased. `call` restores the type.
struct Function {
  void (*address)();
  void (*call)(void (*address)(), void** arguments, void* result);
  bool handles_torch_errors;
  const Converter* result;
  int count;
  const Converter* parameters[kMostParameters];
};

template <class Result, class... Parameter, size_t... index>
__attribute__((always_inline)) inline void call_with(Result (*function)(Parameter...), void** arguments, void* result,
                                                     std::index_sequence<index...>) {
  if constexpr (std::is_void_v<Result>)
    function(static_cast<Parameter&&>(*(std::decay_t<Parameter>*)arguments[index])...);
  else
    new (result) Result(function(static_cast<Parameter&&>(*(std::decay_t<Parameter>*)arguments[index])...));
}

template <class Result, class... Parameter>
void call(void (*address)(), void** arguments, void* result) {
  call_with((Result(*)(Parameter...))address, arguments, result, std::index_sequence_for<Parameter...>{});
}

template <class Result, class... Parameter>
Function erased(Result (*function)(Parameter...), bool handles_torch_errors) {
  return {(void (*)())function,      call<Result, Parameter...>, handles_torch_errors,
          converter(Type<Result>{}), sizeof...(Parameter),       {converter(Type<std::decay_t<Parameter>>{})...}};
}

struct Module {
  _object* object;

  struct Doc {
    _object* object;
    void operator=(const char* text);
  };
  Doc doc() { return {object}; }

  Module& def(const char* name, const Function& function, const char* doc = "");
  template <class Result, class... Parameter>
  Module& def(const char* name, Result (*function)(Parameter...), const char* doc = "") {
    return def(name, erased(function, false), doc);
  }
};

_object* make_module(const char* name, void (*define)(Module&));

}  // namespace workbench

#ifndef PYBIND11_MODULE  // the runtime has the real ones
namespace torch {
template <class Result, class... Parameter>
workbench::Function wrap_pybind_function(Result (*function)(Parameter...)) {
  return workbench::erased(function, true);
}
}  // namespace torch

#define PYBIND11_MODULE(name, module) WORKBENCH_MODULE(name, module)
#define WORKBENCH_MODULE(name, module)                                                             \
  static void workbench_define(workbench::Module&);                                                \
  extern "C" _object* PyInit_##name() { return workbench::make_module(#name, workbench_define); }  \
  static void workbench_define(workbench::Module& module)
#endif
