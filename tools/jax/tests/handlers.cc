// FFI handlers as a user would write them, against jaxlib's headers.
#include <cstring>
#include <future>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Scale(ffi::Buffer<ffi::F32> x, float by, ffi::ResultBuffer<ffi::F32> y) {
  if (by == 0) return ffi::Error::InvalidArgument("cannot scale by zero");
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = by * x.typed_data()[i];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    scale, Scale,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Attr<float>("by").Ret<ffi::Buffer<ffi::F32>>());

struct Counter {
  static ffi::TypeId id;
  int32_t next;
};

ffi::TypeId Counter::id = {};
static ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();

extern "C" void* counter_type(bool info) { return info ? static_cast<void*>(&counter_info) : &Counter::id; }

static ffi::ErrorOr<std::unique_ptr<Counter>> Start(int32_t first) {
  return std::make_unique<Counter>(Counter{first});
}

static ffi::Error Count(Counter* counter, int32_t, ffi::ResultBuffer<ffi::S32> y) {
  *y->typed_data() = counter->next++;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(start, Start, ffi::Ffi::BindInstantiate().Attr<int32_t>("first"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    count, Count,
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Attr<int32_t>("first").Ret<ffi::Buffer<ffi::S32>>());

// Doubles a number on one of the pool's threads, under 6 MiB of stack.
static ffi::Error Deep(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  auto done = std::make_shared<std::promise<void>>();
  pool.Schedule([&, done] {
    volatile char stack[6 << 20];
    for (size_t i = sizeof stack; i > 0; i -= 1024) stack[i - 1] = 2;
    *y->typed_data() = *x.typed_data() * stack[1023];
    done->set_value();
  });
  done->get_future().wait();
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    deep, Deep,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());

#if XLA_FFI_API_MINOR >= 6
static ffi::Error Place(ffi::LogicalDeviceInfo at, ffi::ResultBuffer<ffi::S32> y) {
  int32_t all[] = {at.replica_id, at.partition_id, at.replica_count, at.partition_count};
  std::memcpy(y->typed_data(), all, sizeof all);
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    place, Place, ffi::Ffi::Bind().Ctx<ffi::LogicalDeviceInfo>().Ret<ffi::Buffer<ffi::S32>>());

static ffi::Error Options(ffi::Dictionary all, ffi::ResultBuffer<ffi::F32> y) {
  auto list = all.get<ffi::Span<const int64_t>>("list");
  auto text = all.get<std::string_view>("text");
  auto count = all.get<int64_t>("count");
  auto rate = all.get<float>("rate");
  auto flag = all.get<bool>("flag");
  float* out = y->typed_data();
  out[0] = list.has_value() ? (*list)[1] : -1;
  out[1] = text.has_value() ? text->size() : -1.f;
  out[2] = count.has_value() ? *count : -1;
  out[3] = rate.has_value() ? *rate : -1;
  out[4] = flag.has_value() ? *flag : -1;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    options, Options, ffi::Ffi::Bind().Ctx<ffi::CustomOptions>().Ret<ffi::Buffer<ffi::F32>>());
#endif
