// A cart-pole controller that asks a shield before every action. Needs libcurl and nlohmann/json.
//
//   g++ -std=c++17 cartpole.cpp -lcurl -o cartpole
//   ./cartpole http://127.0.0.1:8000 [timeout in milliseconds]

#include <curl/curl.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>

using json = nlohmann::json;
using State = std::array<double, 4>;  // position, speed, angle, spin

constexpr int kSteps = 500;

// The physics of Gymnasium's CartPole-v1. Action 1 pushes right, 0 pushes left.
State next_state(const State& state, int action) {
  const auto [x, speed, angle, spin] = state;
  const double sin = std::sin(angle), cos = std::cos(angle);
  const double push = ((action ? 10 : -10) + 0.05 * spin * spin * sin) / 1.1;
  const double turn = (9.8 * sin - cos * push) / (0.5 * (4.0 / 3 - 0.1 * cos * cos / 1.1));
  const double slide = push - 0.05 * turn * cos / 1.1;
  return {x + 0.02 * speed, speed + 0.02 * slide, angle + 0.02 * spin, spin + 0.02 * turn};
}

bool crashed(const State& s) { return std::abs(s[0]) > 2.4 || std::abs(s[2]) > 0.2094; }

// The agent ignores how fast the pole turns, and alone drops it within a second.
int agent(const State& s) { return s[2] > 0; }

// What acts when the shield does not answer in time. Never the agent's unchecked proposal.
int fallback(const State& s) { return 0.05 * s[0] + 0.2 * s[1] + 3 * s[2] + s[3] > 0; }

// One libcurl handle, so that every step uses the same connection.
class Shield {
 public:
  Shield(const std::string& url, long timeout_ms) : curl_(curl_easy_init()) {
    if (!curl_) throw std::runtime_error("cannot start libcurl");
    headers_ = curl_slist_append(nullptr, "Content-Type: application/json");
    if (const char* key = std::getenv("DREAMSHIELD_API_KEY")) {
      headers_ = curl_slist_append(headers_, (std::string("Authorization: Bearer ") + key).c_str());
    }
    curl_easy_setopt(curl_, CURLOPT_URL, (url + "/v1/check").c_str());
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(curl_, CURLOPT_TIMEOUT_MS, timeout_ms);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, append);
  }
  Shield(const Shield&) = delete;
  Shield& operator=(const Shield&) = delete;
  ~Shield() {
    curl_easy_cleanup(curl_);
    curl_slist_free_all(headers_);
  }

  // The decision, or nothing if none came in time.
  std::optional<json> check(const json& request) {
    std::string reply;
    curl_easy_setopt(curl_, CURLOPT_COPYPOSTFIELDS, request.dump().c_str());
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, &reply);
    if (curl_easy_perform(curl_) != CURLE_OK) return std::nullopt;
    long status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 500) return std::nullopt;
    if (status != 200) throw std::runtime_error("the shield refused the request: " + reply);
    return json::parse(reply);
  }

 private:
  static size_t append(char* data, size_t size, size_t count, void* reply) {
    static_cast<std::string*>(reply)->append(data, size * count);
    return size * count;
  }

  CURL* curl_;
  curl_slist* headers_;
};

json run_episode(Shield& shield) {
  State state = {0.01, 0, 0.03, 0};
  json latent = nullptr;
  json history = json::array();  // The steps that the latent has not seen.
  int steps = 0, overrides = 0, fallbacks = 0;

  for (; steps < kSteps && !crashed(state); ++steps) {
    const auto decision = shield.check(
        {{"latent", latent}, {"history", history}, {"observation", state}, {"action", agent(state)}});
    const int action = decision ? decision->at("action").get<int>() : fallback(state);
    if (decision) {
      latent = decision->at("latent");
      history.clear();
      overrides += decision->at("overridden").get<bool>();
    } else {
      history.push_back({{"observation", state}, {"action", action}});
      ++fallbacks;
    }
    state = next_state(state, action);
  }
  return {{"steps", steps}, {"overrides", overrides}, {"fallbacks", fallbacks}, {"crashed", crashed(state)}};
}

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: cartpole URL [timeout in milliseconds]");
  Shield shield(argv[1], argc > 2 ? std::stol(argv[2]) : 200);
  std::cout << run_episode(shield) << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
