# Compiles for glibc 2.28, and finds only the libraries that environment.sh and libraries.sh provide.
set(work $ENV{DIST_WORK})
set(processor $ENV{DIST_ARCH})
set(tools ${work}/tools/bin/${processor}-conda-linux-gnu)
set(sysroot ${work}/tools/${processor}-conda-linux-gnu/sysroot)

cmake_host_system_information(RESULT host_processor QUERY OS_PLATFORM)
if(NOT processor STREQUAL host_processor)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${processor})
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${processor} -L ${sysroot} -E LD_LIBRARY_PATH=${work}/root/usr/lib)
endif()

set(CMAKE_C_COMPILER ${tools}-gcc)
set(CMAKE_CXX_COMPILER ${tools}-g++)
set(CMAKE_CUDA_COMPILER ${work}/tools/bin/nvcc)
set(CMAKE_CUDA_HOST_COMPILER ${tools}-g++)

# The C++ library is linked in and hidden, because a GPU's driver brings the system's into the same process.
set(linking "-static-libstdc++ -Wl,--exclude-libs,ALL,--as-needed,-z,relro,-z,now -Wl,-rpath-link,${work}/root/usr/lib")
set(CMAKE_EXE_LINKER_FLAGS_INIT ${linking})
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${linking})
set(CMAKE_C_FLAGS_INIT -fstack-protector-strong)

set(CMAKE_FIND_ROOT_PATH ${work}/root/usr ${work}/headers ${work}/tools/targets ${sysroot})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_PREFIX_PATH ${work}/root/usr ${work}/headers)
set(ENV{PKG_CONFIG_LIBDIR} ${work}/root/usr/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(PKG_CONFIG_ARGN --define-prefix)
