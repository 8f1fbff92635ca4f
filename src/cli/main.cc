// The `weft` tool: parses the command line and runs one subcommand.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "cli/command.h"
#include "config.h"
#include "weft/base/text.h"

namespace weft::cli {

// Each subcommand defines its function in its own folder.
Command bench_command();
Command doctor_command();
Command stats_command();
Command top_command();
Command topo_command();

namespace {

std::vector<Command> all_commands() {
  return {bench_command(), doctor_command(), stats_command(), top_command(), topo_command()};
}

// Reads a finite number within the option's range, with a K, M or G after it if `is_size`.
double parse_number(const Option& option, const std::string& text, bool whole, bool is_size) {
  char* end = nullptr;
  double value = strtod(text.c_str(), &end);
  bool valid = end != text.c_str();
  std::string_view rest = trim(end);
  if (is_size && !rest.empty()) {
    const size_t power = std::string_view("KMG").find(static_cast<char>(toupper(rest.front())));
    if (power != std::string_view::npos) {
      value *= static_cast<double>(1ULL << (10 * (power + 1)));
      rest.remove_prefix(equal_ignoring_case(rest.substr(1), "iB") ? 2 : 1);
    }
    if (equal_ignoring_case(rest, "B")) rest = {};
  }
  valid = valid && rest.empty() && value >= option.min && value <= option.max;
  if (!valid || (whole && value != std::floor(value))) {
    const char* kind = is_size ? "a size such as 512, 64K or 4M,"
                       : whole ? "a whole number"
                               : "a number";
    throw CLI::ValidationError(
        split(option.names).back(),
        format("\"%s\" is not %s from %.15g to %.15g", text.c_str(), kind, option.min, option.max));
  }
  return value;
}

// Adds an option to the parser, by the type of its target.
struct AddOption {
  CLI::App& app;
  const Option& option;

  void operator()(bool* flag) const {
    app.add_flag_callback(
        option.names, [flag] { *flag = true; }, option.help);
  }
  void operator()(int* number) const { add_number(number, "N", false); }
  void operator()(double* number) const { add_number(number, "X", false); }
  void operator()(ByteSize size) const { add_number(size.bytes, "SIZE", true); }

  void operator()(std::string* text) const {
    std::string choices;
    for (const std::string& choice : option.choices)
      choices += (choices.empty() ? "" : "|") + choice;
    add(choices.empty() ? "TEXT" : choices, *text,
        [text, choices, &wanted = option](const std::string& value) {
          for (const std::string& choice : wanted.choices) {
            if (!equal_ignoring_case(choice, value)) continue;
            *text = choice;
            return;
          }
          if (!choices.empty()) {
            throw CLI::ValidationError(split(wanted.names).back(),
                                       '"' + value + "\" is not one of " + choices);
          }
          *text = value;
        });
  }

  void operator()(std::vector<std::string>* list) const {
    CLI::Option* added =
        add("TEXT", "", [list](const std::string& value) { list->push_back(value); });
    added->take_all();
    if (added->get_positional()) added->expected(0, -1)->allow_extra_args();
  }

  template <class Number>
  void add_number(Number* number, const char* type, bool is_size) const {
    const auto preset = static_cast<double>(*number);
    add(type,
        preset < option.min || preset > option.max || preset == 0 ? "" : format("%.15g", preset),
        [number, is_size, &wanted = option](const std::string& value) {
          *number =
              static_cast<Number>(parse_number(wanted, value, std::is_integral_v<Number>, is_size));
        });
  }

  CLI::Option* add(const std::string& type, const std::string& preset,
                   const std::function<void(const std::string&)>& store) const {
    const CLI::callback_t store_each = [store](const CLI::results_t& values) {
      for (const std::string& value : values) store(value);
      return true;
    };
    return app.add_option(option.names, store_each, option.help)
        ->type_name(type)
        ->default_str(preset)
        ->take_last();
  }
};

int run(int argc, char** argv) {
  const std::vector<Command> commands = all_commands();
  CLI::App app("Tools for Weft, an NCCL network plugin on libfabric.", "weft");
  app.set_version_flag("--version", "weft " PACKAGE_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(38);
  for (const Command& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.summary);
    for (const Option& option : command.options)
      std::visit(AddOption{parser, option}, option.target);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    try {
      return command.run();
    } catch (const std::exception& error) {
      fflush(stdout);
      fprintf(stderr, "weft %s: %s\n", command.name.c_str(), error.what());
      return kFailure;
    }
  }
  fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  try {
    return weft::cli::run(argc, argv);
  } catch (const std::exception& error) {
    fprintf(stderr, "weft: %s\n", error.what());
    return weft::cli::kFailure;
  }
}
