# The whole program, with ThreadSanitizer in each folder whose code runs on a loader thread or on the
# thread that saves. These objects take the place of those folders' libraries.
add_executable(cairn_tsan EXCLUDE_FROM_ALL program.cpp)
foreach(folder core storage device formats image checkpoint data tasks report train)
  set(original cairn_${folder})
  get_target_property(sources ${original} SOURCES)
  get_target_property(source_folder ${original} SOURCE_DIR)
  list(REMOVE_ITEM sources font.cpp plotly.cpp)  # They have settings of their own, and no shared state.
  list(TRANSFORM sources PREPEND "${source_folder}/")
  add_library(${original}_tsan OBJECT EXCLUDE_FROM_ALL ${sources})
  target_compile_options(${original}_tsan PRIVATE "$<TARGET_PROPERTY:${original},COMPILE_OPTIONS>" -w)
  target_include_directories(${original}_tsan SYSTEM PRIVATE
    "$<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>")
  target_compile_definitions(${original}_tsan PRIVATE
    "$<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>")
  target_compile_options(${original}_tsan PRIVATE -O0 -g1 -fsanitize=thread)
  set_target_properties(${original}_tsan PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_sources(cairn_tsan PRIVATE $<TARGET_OBJECTS:${original}_tsan>)
endforeach()
target_link_libraries(cairn_tsan PRIVATE cairn::cairn)
target_compile_options(cairn_tsan PRIVATE -g1 -fsanitize=thread)
target_link_options(cairn_tsan PRIVATE -fsanitize=thread)
cairn_configure_target(cairn_tsan)
