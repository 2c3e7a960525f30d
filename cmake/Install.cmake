# What `cmake --install` and `cpack` give. All of it still works when the prefix is moved.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/kernjit)
install(TARGETS kernjit kernjit_static EXPORT kernjit)
install(EXPORT kernjit NAMESPACE kernjit:: FILE kernjitConfig.cmake DESTINATION ${package_directory})
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libkernjit.a TYPE LIB)
install(DIRECTORY include/kernjit TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY cache/workloads DESTINATION ${CMAKE_INSTALL_DATADIR}/kernjit)
if(KERNJIT_TOOLS)
  install(TARGETS kernjit_command)
endif()

# A later release serves every program that an earlier one did.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(kernjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernjitConfigVersion.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH headers_from_here ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(runtime_libraries "-lstdc++ -lm -lpthread -ldl")
get_target_property(library_type kernjit TYPE)
if(library_type STREQUAL INTERFACE_LIBRARY)
  set(always_needed ${runtime_libraries})
endif()
file(CONFIGURE OUTPUT kernjit.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@headers_from_here@

Name: kernjit
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lkernjit @always_needed@
Libs.private: @runtime_libraries@
]])
install(FILES ${PROJECT_BINARY_DIR}/kernjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_PACKAGE_CONTACT "The kernjit developers")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
