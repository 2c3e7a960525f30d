// What the rows of every op's schema promise, held against the C entries.
#include <cstring>
#include <kernjit/kernjit.hpp>

#include "capi/op_entries.h"
#include "support/support.h"

namespace kjit::test {
namespace {

// Any op's struct, as a front end holds it.
class AnyArgs {
 public:
  explicit AnyArgs(const OpEntry& entry) : entry_(entry) {
    entry.init(bytes_.data());
    set(offsetof(ArgsHeader, device), kj_device{KJ_BACKEND_HOST, 0});
    for (const Argument& row : entry.schema.arguments) {
      if (row.is_tensor() && row.required) give(row, row.dtypes.first());
    }
  }

  template <class T>
  void set(size_t offset, T value) {
    std::memcpy(&bytes_[offset], static_cast<const void*>(&value), sizeof value);
  }
  template <class T>
  [[nodiscard]] T get(size_t offset) const {
    T value{};
    std::memcpy(&value, &bytes_[offset], sizeof value);
    return value;
  }
  void give(const Argument& row, kj_dtype dtype) {
    tensors_[row.slot] = kj_contiguous(nullptr, dtype, 0, nullptr);
    set<const void*>(row.offset, &tensors_[row.slot]);
  }

  // Of the call and of its workspace query, which must agree.
  [[nodiscard]] std::string refusal(kj_runtime* runtime) const {
    REQUIRE(entry_.run(runtime, bytes_.data()) == KJ_ERROR_INVALID);
    std::string message = kj_last_error();
    size_t size = 0;
    CHECK(entry_.workspace_size(runtime, bytes_.data(), &size) == KJ_ERROR_INVALID);
    CHECK(message == kj_last_error());
    return message;
  }

 private:
  const OpEntry& entry_;
  alignas(ArgsHeader) std::array<std::byte, kMaxArgsSize> bytes_{};
  std::array<kj_tensor, kMaxOperands> tensors_{};
};

TEST_CASE("a row's default is what the struct's initializer sets") {
  for (const OpEntry& entry : op_entries()) {
    const AnyArgs args(entry);
    CHECK(args.get<size_t>(0) == entry.schema.struct_size);
    for (const Argument& row : entry.schema.arguments) {
      for (size_t i = 0; i < row.count() && !row.is_tensor(); ++i) {
        INFO(entry.schema.name, " ", row.name);
        const auto value = args.get<Scalar>(row.offset + i * sizeof(Scalar));
        CHECK((row.type == Argument::Type::real ? value.real : static_cast<double>(value.integer)) ==
              row.default_value.value_or(0));
      }
    }
  }
}

TEST_CASE("each tensor is refused by name when it is missing, or has a dtype that its row does not list") {
  const kernjit::Runtime runtime;
  for (const OpEntry& entry : op_entries()) {
    for (const Argument& row : entry.schema.arguments) {
      if (!row.is_tensor()) continue;
      AnyArgs args(entry);
      if (row.required) {
        args.set<const void*>(row.offset, nullptr);
        CHECK_CONTAINS(args.refusal(runtime.handle()),
                       format("{}: {}: this tensor is required", entry.schema.name, row.name));
      }
      for (kj_dtype dtype = KJ_F32; is_dtype(dtype); ++dtype) {
        if (row.dtypes.has(dtype)) continue;
        args.give(row, dtype);
        CHECK(args.refusal(runtime.handle()) == format("{}: {}: dtype {} is not {}", entry.schema.name,
                                                       row.name, dtype_name(dtype), row.dtypes.describe()));
      }
    }
  }
}

TEST_CASE("another op's option is refused by its name in kernjit.h") {
  const kernjit::Runtime runtime;
  for (const OpEntry& entry : op_entries()) {
    for (const OpEntry& other : op_entries()) {
      for (const Argument& row : other.schema.arguments) {
        if ((row.bit & ~entry.schema.options) == 0) continue;
        AnyArgs args(entry);
        args.set(offsetof(ArgsHeader, options), row.bit);
        CHECK_CONTAINS(args.refusal(runtime.handle()),
                       format("options: {} is not an option of this op", row.bit_name));
      }
    }
  }
}

}  // namespace
}  // namespace kjit::test
