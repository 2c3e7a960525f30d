// Attention's arguments.
#pragma once

#include "dispatch/problem.h"
#include "dispatch/schema.h"
#include "ops/expression/inputs.h"

namespace kjit::attention {

// The places of things in a Call and in a Problem.
enum Tensor : uint8_t {
  kQ,
  kK,
  kV,
  kOut,
  kLse,
  kMask,
  kAlibiSlopes,
  kSinkScores,
  kCuSeqlensQ,
  kCuSeqlensK,
  kSequsedK,
  kBlockTable,
  kKScale,
  kVScale,
  kTreeMask,
  kQScale,
  kExpressionTensors,  // the first of them
  kTensors = kExpressionTensors + KJ_MAX_EXPRESSION_TENSORS
};
enum ScalarSlot : uint8_t {
  kScale,
  kCapValue,
  kWindowSize,
  kMaxSeqlenQ,
  kMaxSeqlenK,
  kExpressionHandle,
  kExpressionArguments,
  kScalars
};
enum Compiled : uint8_t {
  kDtype,  // of the output, and of q unless that is fp8
  kHeadDim,
  kHeadDimV,
  kHeads,
  kKvHeads,
  kKvDtype,
  kAligned,
  kCausal,
  kWindow,
  kSoftCap,
  kAlibi,
  kSinks,
  kMaskKind,
  kVarlen,
  kPageSize,
  kRounded,
  kExpression,
  kTree,
  kBatchInvariant,
  kFp8Queries,
  kCompiledFields
};
enum Size : uint8_t { kBatch, kSeqlenQ, kSeqlenK, kSizes };
static_assert(kCompiledFields <= kMaxCompiled && kSizes <= kMaxSizes);

inline constexpr DtypeSet kKvDtypes = kFloats | kE4m3 | DtypeSet{KJ_E5M2};
inline constexpr ExpressionSlots kExpressionSlots{"expression", kExpressionHandle, kExpressionArguments,
                                                  kExpressionTensors};

namespace schema {

using Args = kj_attention_args;
using enum Operand::Access;
using enum Passing;
inline constexpr auto kArguments = std::to_array<Argument>({
    {KJ_MEMBER(q), .slot = kQ, .passing = positional, .required = true, .dtypes = kFloats | kE4m3},
    {KJ_MEMBER(k), .slot = kK, .passing = positional, .required = true, .dtypes = kKvDtypes},
    {KJ_MEMBER(v), .slot = kV, .passing = positional, .required = true, .dtypes = kKvDtypes},
    {KJ_OPTION(causal, KJ_CAUSAL), .slot = kCausal, .constant = "kCausal"},
    {KJ_MEMBER(scale), .slot = kScale, .refuses_zero = true},
    {KJ_MEMBER(window), .slot = kWindowSize, .refuses_zero = true},
    {KJ_MEMBER(soft_cap), .slot = kCapValue, .refuses_zero = true},
    {KJ_MEMBER(mask), .slot = kMask, .dtypes = kFloats | DtypeSet{KJ_BOOL}},
    {KJ_MEMBER(tree_mask), .slot = kTreeMask, .dtypes = {KJ_BOOL}},
    {KJ_MEMBER(alibi_slopes), .slot = kAlibiSlopes, .dtypes = {KJ_F32}},
    {KJ_MEMBER(sinks), .slot = kSinkScores, .dtypes = {KJ_F32}},
    {KJ_MEMBER(q_starts), .slot = kCuSeqlensQ, .dtypes = {KJ_I32}, .alias = "cu_seqlens_q"},
    {KJ_MEMBER(kv_starts), .slot = kCuSeqlensK, .dtypes = {KJ_I32}, .alias = "cu_seqlens_k"},
    {KJ_MEMBER(kv_lengths), .slot = kSequsedK, .dtypes = {KJ_I32}, .alias = "seqused_k"},
    {KJ_MEMBER(block_table), .slot = kBlockTable, .dtypes = {KJ_I32}},
    {KJ_MEMBER(max_queries), .slot = kMaxSeqlenQ, .alias = "max_seqlen_q"},
    {KJ_MEMBER(max_keys), .slot = kMaxSeqlenK, .alias = "max_seqlen_k"},
    {KJ_MEMBER(q_scale), .slot = kQScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(k_scale), .slot = kKScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(v_scale), .slot = kVScale, .dtypes = {KJ_F32}},
    {KJ_MEMBER(expression), .slot = kExpressionHandle},
    {KJ_MEMBER(expression_arguments), .slot = kExpressionArguments},
    {KJ_MEMBER(expression_tensors), .slot = kExpressionTensors, .dtypes = kIndexedDtypes},
    {KJ_MEMBER(out), .slot = kOut, .access = write, .required = true},
    {KJ_MEMBER(lse), .slot = kLse, .access = write, .dtypes = {KJ_F32}},
    {KJ_OPTION(round_to_16_bits, KJ_ROUND_TO_16_BITS), .slot = kRounded},
    {KJ_OPTION(batch_invariant, KJ_BATCH_INVARIANT), .slot = kBatchInvariant},
    kDependentLaunchRow,
});

}  // namespace schema
}  // namespace kjit::attention

KJ_DEFINE_SCHEMA(attention, attention, kArguments, expression_arguments);
