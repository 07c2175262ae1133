# No file gets -m flags: each one under isa/ names its instruction set in a pragma (see kernels/prelude.h).
file(GLOB sources CONFIGURE_DEPENDS *.cpp isa/*.cpp)
add_library(treadle_cpu OBJECT ${sources})
target_link_libraries(treadle_cpu PRIVATE treadle_checkpoint)
target_sources(treadle_backend PRIVATE $<TARGET_OBJECTS:treadle_cpu>)
