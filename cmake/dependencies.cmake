# Every library comes from the distribution; scripts/setup.sh names the packages.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux zlib)
pkg_check_modules(audio REQUIRED IMPORTED_TARGET sndfile soxr flac ogg libmpg123 libopusenc)
