# What `cmake --install` puts where, and the .deb that CPack makes of it. A wheel holds the same inside its
# Python package. All of it may be moved as a whole.

include(CMakePackageConfigHelpers)

install(TARGETS treadle)
install(TARGETS treadle_library EXPORT treadle INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/treadle TYPE INCLUDE)
if(TARGET treadle_cuda)
  install(TARGETS treadle_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/treadle)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
install(EXPORT treadle NAMESPACE treadle:: FILE treadleConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(treadleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/treadleConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/treadle.pc.in treadle.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/treadle.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(SKBUILD)
  return()
endif()

function(treadle_completions shell name folder)
  set(script ${PROJECT_BINARY_DIR}/completions.${shell})
  add_custom_command(TARGET treadle POST_BUILD COMMAND treadle completions ${shell} > ${script})
  install(FILES ${script} RENAME ${name} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder})
endfunction()
# The program prints the scripts itself, so it has to run here.
if(NOT CMAKE_CROSSCOMPILING AND NOT TREADLE_SANITIZE)
  treadle_completions(bash treadle bash-completion/completions)
  treadle_completions(zsh _treadle zsh/vendor-completions)
  treadle_completions(fish treadle.fish fish/vendor_completions.d)
endif()

install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY deploy docs examples TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Treadle authors")
set(CPACK_PACKAGE_DESCRIPTION "Treadle runs text, vision, diffusion and speech models straight from their Hugging Face or
MLX checkpoints. This package has the command and its server, the library and its headers.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
