// treadle._native: the C++ API with the GIL released. python/treadle gives it mlx-lm's shapes.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "treadle/markup.h"
#include "treadle/stream.h"

namespace treadle::python {
namespace {

constexpr std::chrono::milliseconds kSignalCheckInterval(50);

class ModelHandle {
 public:
  ModelHandle(const std::string& name, const nb::dict& dict) {
    Callbacks callbacks;
    const LoadOptions options = load_options_of(dict, callbacks);
    model_ = share(without_gil([&] { return std::make_unique<Model>(Model::load(name, options)); }));
  }

  /// Runs `work(model)` without the GIL. Another thread may close the handle meanwhile.
  template <typename Work>
  auto use(const Work& work) const {
    const std::shared_ptr<Model> model = model_;
    if (!model) throw Error(ErrorKind::invalid_input, "the model is closed");
    if (getpid() != process_)
      throw Error(ErrorKind::invalid_input, "a model does not survive a fork; load it in the child process");
    return without_gil([&] { return work(*model); });
  }

  void close() { model_.reset(); }

 private:
  std::shared_ptr<Model> model_;
  pid_t process_ = getpid();
};

template <typename Item>
class StreamHandle {
 public:
  template <typename Parse>
  StreamHandle(const ModelHandle& model, const Parse& parse) {
    if (in_callback()) throw Error(ErrorKind::invalid_input, "a callback cannot start a request");
    auto requests = parse(callbacks_);
    stream_ = share(
        model.use([&](Model& own) { return std::make_unique<Stream<Item>>(own, std::move(requests)); }));
  }

  /// Waits for events, answering signals, and gives all that have come; none once the stream is finished.
  nb::list take() {
    nb::list items;
    while (!stream_->finished() && items.empty()) {
      std::optional<Item> item = without_gil([&] { return stream_->next(kSignalCheckInterval); });
      for (; item; item = stream_->next(std::chrono::milliseconds(0))) items.append(dict_of(*item));
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    return items;
  }

  void close() { stream_.reset(); }

 private:
  Callbacks callbacks_;
  std::shared_ptr<Stream<Item>> stream_;
};

/// A method of Model, as one of its handle.
template <typename Result, typename... Arguments>
auto bound(Result (Model::*method)(Arguments...)) {
  return [method](const ModelHandle& handle, Arguments... arguments) {
    return handle.use([&](Model& model) { return (model.*method)(arguments...); });
  };
}

void bind_text(nb::class_<ModelHandle>& type) {
  type.def("tokenize", [](const ModelHandle& handle, const std::string& text, bool add_special_tokens) {
    return handle.use([&](Model& model) { return model.tokenize(text, add_special_tokens); });
  });
  type.def("tokenize_chat", [](const ModelHandle& handle, const nb::dict& dict) {
    return handle.use([chat = chat_of(dict)](Model& model) { return model.tokenize(chat); });
  });
  type.def("apply_template", [](const ModelHandle& handle, const nb::dict& dict) {
    return handle.use([chat = chat_of(dict)](Model& model) { return model.apply_template(chat); });
  });
  type.def("detokenize", [](const ModelHandle& handle, const std::vector<int32_t>& ids, bool skip_special) {
    return handle.use([&](Model& model) { return model.detokenize(ids, skip_special); });
  });
  type.def("token_id", [](const ModelHandle& handle, const std::string& spelling) {
    return handle.use([&](Model& model) { return model.token_id(spelling); });
  });
  type.def("markup", [](const ModelHandle& handle) {
    const Markup markup = handle.use(markup_of);
    return std::vector{markup.reasoning_start, markup.reasoning_end, markup.calls_start, markup.calls_end};
  });
  type.def("parse_tool_calls",
           [](const ModelHandle& handle, const std::string& reply, const std::string& tools) {
             nb::list calls;
             for (const ToolCall& call :
                  handle.use([&](Model& model) { return parse_tool_calls(model, reply, tools); }))
               calls.append(nb::make_tuple(call.name, call.arguments, call.complete));
             return calls;
           });
}

void bind_model(nb::module_& module) {
  nb::class_<ModelHandle> type(module, "Model");
  type.def(nb::init<const std::string&, const nb::dict&>());
  type.def("close", &ModelHandle::close);
  type.def("info", [](const ModelHandle& handle) {
    return dict_of(handle.use([](Model& model) { return model.info(); }));
  });
  type.def("stats", [](const ModelHandle& handle) {
    return dict_of(handle.use([](Model& model) { return model.stats(); }));
  });
  type.def("set_memory_limit", bound(&Model::set_memory_limit));
  type.def("set_cache_limit", bound(&Model::set_cache_limit));
  type.def("set_locked_memory_limit", bound(&Model::set_locked_memory_limit));
  type.def("reset_peak_memory", bound(&Model::reset_peak_memory));
  type.def("clear_cache", bound(&Model::clear_cache));
  type.def("load_prompt_cache", bound(&Model::load_prompt_cache));
  type.def("save_prompt_cache", [](const ModelHandle& handle, const std::string& path, const nb::dict& dict,
                                   const std::string& note) {
    Callbacks callbacks;
    const Request request = request_of(dict, callbacks);
    handle.use([&](Model& model) { model.save_prompt_cache(path, request, note); });
  });
  type.def("stream", [](const ModelHandle& handle, const std::vector<nb::dict>& dicts) {
    return std::make_unique<StreamHandle<Event>>(handle, [&](Callbacks& callbacks) {
      std::vector<Request> requests;
      for (const nb::dict& dict : dicts) requests.push_back(request_of(dict, callbacks));
      return requests;
    });
  });
  type.def("stream_speech", [](const ModelHandle& handle, const nb::dict& dict) {
    return std::make_unique<StreamHandle<Speech>>(
        handle, [&](Callbacks& callbacks) { return speech_request_of(dict, callbacks); });
  });
  bind_text(type);
}

template <typename Item>
void bind_stream(nb::module_& module, const char* name) {
  nb::class_<StreamHandle<Item>>(module, name)
      .def("take", &StreamHandle<Item>::take)
      .def("close", &StreamHandle<Item>::close);
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    const nb::object exception = exception_of(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // A daemon thread may rightly hold a model to the end.
  nb::register_exception_translator(translate);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_callbacks));
  module.def("version", version);
  module.def("device_info",
             [](const std::string& name) { return dict_of(without_gil([&] { return device_info(name); })); });
  module.def("prompt_cache_note", Model::prompt_cache_note);
  bind_model(module);
  bind_stream<Event>(module, "Stream");
  bind_stream<Speech>(module, "SpeechStream");
}

}  // namespace
}  // namespace treadle::python

NB_MODULE(_native, module) {
  treadle::python::bind(module);
}
