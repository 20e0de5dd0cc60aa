#include <iostream>

#include "cairn/config/print.h"
#include "cairn/config/schema.h"
#include "subcommands.h"

namespace cairn::app {

Subcommand add_keys(CLI::App& app) {
  const auto word = std::make_shared<std::optional<std::string>>();
  CLI::App* parser = app.add_subcommand("keys", "List the config's keys, or search them");
  CLI::Option* search = parser->add_option(
      "word", *word, "A word to look for; without it, all keys come as a Markdown table");
  const CLI::Option* schema = parser->add_flag("--schema")
                                  ->description("Print a JSON schema for editors")
                                  ->excludes(search);
  return {.parser = parser, .run = [word, schema] {
            if (schema->count() > 0) {
              std::cout << config_schema().dump(1) << '\n';
            } else {
              std::cout << (word->has_value() ? search_keys(word->value(), kPageColumns)
                                              : key_reference());
            }
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
