target_sources(treadle_backend PRIVATE cpu_backend.cpp)
