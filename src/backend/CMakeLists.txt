# The tuned back ends need compiler flags of their own, so each adds itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp reference/*.cpp)
add_library(treadle_backend STATIC ${sources})
target_link_libraries(treadle_backend PUBLIC treadle_checkpoint ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
if(TREADLE_CUDA)
  add_subdirectory(cuda)
endif()
