// An op that is a Row of the skeleton in templates/rows/. It gets the five variants from here.
#pragma once

#include "ops/rows/row_tiling.h"

namespace kjit::rows {

class RowOp : public Op {
 public:
  [[nodiscard]] std::string legalize(const Problem& problem, const Target& target,
                                     Choice& choice) const final;
  [[nodiscard]] std::vector<Choice> recipes(const Problem& problem, const Target& target) const final;
  [[nodiscard]] std::optional<Solution> generic(const Problem& problem) const override;
  [[nodiscard]] std::vector<KernelSpec> kernels(const Solution& solution) const final;
  [[nodiscard]] size_t workspace_size(const Problem& problem, const Target& target) const final;

  [[nodiscard]] bool prefers_workspace(const Choice& choice) const final;

 protected:
  RowOp(const Schema& schema, std::span<const Field> fields);

  struct RowTemplate {
    std::string_view file;
    std::string_view row;  // a class template that takes the Config
    std::vector<KernelSpec::Constant> config;
    std::optional<int32_t> epilogue{};  // of an op that takes a user's
  };

  // A problem whose kCols is 0 is the generic one.
  [[nodiscard]] virtual Shape shape(const Problem& problem) const = 0;
  [[nodiscard]] virtual RowTemplate row_template(const Problem& problem) const = 0;

  // Every call, for an op whose notes are its kernel's arguments.
  template <int kTensors, class Args = kj::RowArgs<kTensors>>
  static void launch_rows(CheckedCall& checked, const Choice& choice, LaunchSink& sink) {
    auto& args = checked.notes<Args>();
    submit(static_cast<int64_t>(args.rows), checked.call, choice, args.lines,
           {.args = &args, .args_size = sizeof args}, sink);
  }

 private:
  static void submit(int64_t rows, const Call& call, const Choice& choice, kj::Lines& grid, Launch launch,
                     LaunchSink& sink);
};

}  // namespace kjit::rows
