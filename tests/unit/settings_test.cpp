// From kj_settings and the environment to a runtime's settings.
#include <pwd.h>

#include "support/support.h"

namespace kjit::test {
namespace {

TEST_CASE("a leading ~ is a home directory in every path setting") {
  const std::string home = expand_home("~");
  REQUIRE(home.starts_with('/'));
  const Settings settings = resolve_settings({.cache_dir = "~/cache",
                                              .cache_layers = "/a:~/b",
                                              .tuning = "~/t.json:/~",
                                              .record = "~/seen.json",
                                              .nvrtc = "~/nvrtc.so",
                                              .hiprtc = "~/hiprtc.so",
                                              .cxx = "g++"});
  CHECK(settings.cache.directory == home + "/cache");
  CHECK(settings.cache.layers == std::vector<std::string>{"/a", home + "/b"});
  CHECK(settings.tuning == std::vector<std::string>{home + "/t.json", "/~"});
  CHECK(settings.record == home + "/seen.json");
  CHECK(settings.nvrtc == home + "/nvrtc.so");
  CHECK(settings.hiprtc == home + "/hiprtc.so");
  CHECK(settings.cxx == "g++");
  CHECK(expand_home("~root/x") == format("{}/x", getpwnam("root")->pw_dir));
  CHECK(expand_home("~no such user/x") == "~no such user/x");
}

TEST_CASE("check_indices comes from its member, else from its variable") {
  for (const auto& [text, on] :
       {std::pair("1", true), {"ON", true}, {"0", false}, {"off", false}, {"", false}}) {
    setenv("KERNJIT_CHECK_INDICES", text, 1);
    CHECK(resolve_settings({}).check_indices == on);
    CHECK(resolve_settings({.check_indices = KJ_SWITCH_ON}).check_indices);
    CHECK_FALSE(resolve_settings({.check_indices = KJ_SWITCH_OFF}).check_indices);
  }
  setenv("KERNJIT_CHECK_INDICES", "maybe", 1);
  CHECK_REFUSES(resolve_settings({}), "KERNJIT_CHECK_INDICES: \"maybe\" is not");
  unsetenv("KERNJIT_CHECK_INDICES");
}

}  // namespace
}  // namespace kjit::test
