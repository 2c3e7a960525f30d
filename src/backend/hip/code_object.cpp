#include "backend/hip/code_object.h"

#include <elf.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace kjit::hip {
namespace {

constexpr uint32_t kAmdgpuMetadataNote = 32;  // NT_AMDGPU_METADATA: a MessagePack map

template <class Record>
Record read_record(std::string_view bytes, size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(Record)) {
    fail(KJ_ERROR_COMPILE, "the code object is cut short");
  }
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

std::string_view metadata_of(std::string_view elf) {
  const auto padded = [](size_t size) { return (size + 3) / 4 * 4; };
  const auto header = read_record<Elf64_Ehdr>(elf, 0);
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = read_record<Elf64_Shdr>(elf, header.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type != SHT_NOTE) continue;
    for (size_t at = section.sh_offset; at < section.sh_offset + section.sh_size;) {
      const auto note = read_record<Elf64_Nhdr>(elf, at);
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type == kAmdgpuMetadataNote) return elf.substr(at, note.n_descsz);
      at += padded(note.n_descsz);
    }
  }
  fail(KJ_ERROR_COMPILE, "the code object has no metadata");
}

}  // namespace

Resources read_resources(std::string_view code_object) {
  const nlohmann::json kernel =
      nlohmann::json::from_msgpack(metadata_of(code_object)).at("amdhsa.kernels").at(0);
  const auto count = [&](const char* key) { return kernel.value<int64_t>(key, 0); };
  return {.registers = count(".vgpr_count"),
          .scalar_registers = count(".sgpr_count"),
          .spill_bytes = 4 * count(".vgpr_spill_count"),
          .scratch_bytes = count(".private_segment_fixed_size"),
          .shared_bytes = count(".group_segment_fixed_size")};
}

}  // namespace kjit::hip
