# The libraries that an engine links. Both show it the C ABI and nothing else.
set(headers $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# One object in which all but kj_* is local, so that an engine's own fmt, JSON or Boost cannot meet ours.
# That takes GNU ld, which can dissolve the groups of inline functions.
set(archive ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libkernjit.a)
add_custom_command(OUTPUT ${archive} COMMAND_EXPAND_LISTS VERBATIM
  DEPENDS kernjit_capi $<TARGET_OBJECTS:kernjit_capi> kernjit_internal
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -fuse-ld=bfd -Wl,--force-group-allocation -o kernjit.o
    $<TARGET_OBJECTS:kernjit_capi> $<TARGET_FILE:kernjit_internal> ${KERNJIT_BOOST_CONTEXT}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=kj_* kernjit.o
  COMMAND ${CMAKE_COMMAND} -E make_directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  COMMAND ${CMAKE_AR} rcs ${archive} kernjit.o)
add_custom_target(kernjit_archive ALL DEPENDS ${archive})

add_library(kernjit_static INTERFACE)
add_library(kernjit::static ALIAS kernjit_static)
add_dependencies(kernjit_static kernjit_archive)
set_target_properties(kernjit_static PROPERTIES EXPORT_NAME static)
target_include_directories(kernjit_static INTERFACE ${headers})
target_link_libraries(kernjit_static INTERFACE $<BUILD_INTERFACE:${archive}>
  $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/libkernjit.a> stdc++ m pthread dl)

if(DEFINED BUILD_SHARED_LIBS AND NOT BUILD_SHARED_LIBS)
  add_library(kernjit INTERFACE)
  target_link_libraries(kernjit INTERFACE kernjit_static)
else()
  add_library(kernjit SHARED)
  target_include_directories(kernjit INTERFACE ${headers})
  target_link_libraries(kernjit PRIVATE kernjit_capi)
  # Never unloaded: its fork and exit handlers, and its kernels, last as long as the process.
  target_link_options(kernjit PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/capi/exports.map LINKER:-z,nodelete)
  set_target_properties(kernjit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
add_library(kernjit::kernjit ALIAS kernjit)
