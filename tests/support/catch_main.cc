// Catch2's implementation and default main, compiled once. The main is weak, so a test program
// may bring its own.
#include "config.h"

#ifdef HAVE_CATCH2_V3
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

[[gnu::weak]] int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
