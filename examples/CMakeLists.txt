cmake_minimum_required(VERSION 3.16)
project(sluice_example C)

find_package(sluice 0.1 REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE sluice::sluice)
