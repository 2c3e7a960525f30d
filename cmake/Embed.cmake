# kernjit_embed(<target> <function> <directory> <glob>)
# Adds to the target the definition of one of the functions in src/core/embedded.h.
function(kernjit_embed target function directory glob)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${directory} ${directory}/${glob})
  set(files "")
  foreach(name IN LISTS names)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${directory}/${name})
    file(READ ${directory}/${name} text)
    string(APPEND files "      {\"${name}\", R\"embedded(${text})embedded\"sv},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "core/embedded.h"

#pragma GCC diagnostic ignored "-Woverlength-strings"  // GCC and clang have no such limit

std::span<const kjit::EmbeddedFile> kjit::@function@() {
  using namespace std::string_view_literals;  // counting the characters would pass clang's constexpr limit
  static constexpr EmbeddedFile kFiles[] = {
@files@  };
  return kFiles;
}
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
