#include "ndtape/dispatch/lineage.hpp"

namespace ndtape::detail {

constinit std::atomic<int> lineage_readers{0};

namespace {

// A lineage names the claim that follows the array, by its serial number and its slot in `live`. Where several threads
// follow it, the serial number is instead the latest at the time of the computation, and the slot that of its thread.
constexpr auto relaxed = std::memory_order_relaxed;
constexpr int slot_shift = 2, serial_shift = 16;
constexpr std::uint64_t slots = std::uint64_t{1} << (serial_shift - slot_shift);
constexpr std::uint64_t flags = made_elsewhere | claimed_by_several, disturbed = 1;

/// The claim that has each slot, with `disturbed`, or 0. Slot 0 stands for threads without a claim.
constinit std::atomic<std::uint64_t> live[slots];
constinit std::atomic<std::uint64_t> last_serial{0};
constinit thread_local std::uint64_t usual_slot = 0;

std::uint64_t slot_of(std::uint64_t lineage) { return (lineage >> slot_shift) % slots; }
std::uint64_t claim_of(std::uint64_t lineage) { return lineage & ~flags; }
bool is_live(std::uint64_t lineage) { return claim_of(live[slot_of(lineage)].load(relaxed)) == claim_of(lineage); }

/// Whether a claim of another thread follows it.
bool is_foreign(std::uint64_t lineage) {
  return (lineage & claimed_by_several) != 0 ||
         (lineage != 0 && claim_of(lineage) != interceptors.claim && is_live(lineage));
}

void disturb(std::uint64_t lineage) {
  std::uint64_t expected = claim_of(lineage);
  if ((lineage & claimed_by_several) == 0)
    live[slot_of(lineage)].compare_exchange_strong(expected, expected | disturbed, relaxed);
}

}  // namespace

void begin_claim() noexcept {
  if (interceptors.claimants++ > 0) return;
  const std::uint64_t serial = last_serial.fetch_add(1, relaxed) + 1;
  // Slots that are far apart keep threads out of each other's cache lines.
  for (std::uint64_t slot = usual_slot != 0 ? usual_slot : serial * 8;; slot += 9) {
    slot %= slots;
    if (slot == 0) continue;
    interceptors.claim = serial << serial_shift | slot << slot_shift;
    if (std::uint64_t free = 0; live[slot].compare_exchange_strong(free, interceptors.claim, relaxed)) break;
  }
  usual_slot = slot_of(interceptors.claim);
  lineage_readers.fetch_add(1, relaxed);
}

void end_claim() noexcept {
  if (--interceptors.claimants > 0) return;
  live[usual_slot].store(0, relaxed);
  interceptors.claim = 0;
  lineage_readers.fetch_sub(1, relaxed);
}

void claim_again(Storage& memory) noexcept {
  const std::uint64_t lineage = memory.lineage.load(relaxed);
  if ((lineage & claimed_by_several) != 0 && !has_strayed(memory)) return;
  const std::uint64_t claimed = is_foreign(lineage) ? claimed_by_several : interceptors.claim;
  // A result of this thread's that another claim follows too.
  const std::uint64_t made = (lineage & flags) == made_elsewhere && is_foreign(lineage)
                                 ? last_serial.load(relaxed) << serial_shift | usual_slot << slot_shift | made_elsewhere
                                 : 0;
  memory.lineage.store(claimed | made, relaxed);
}

bool strayed_from_claim(std::uint64_t lineage) noexcept {
  const std::uint64_t own = interceptors.claim;
  if ((lineage & claimed_by_several) == 0) return claim_of(lineage) == own;
  return lineage >> serial_shift >= own >> serial_shift && slot_of(lineage) != slot_of(own);
}

void pass_lineage_on(Storage& input, Storage& output, bool in_place) noexcept {
  if (const std::uint32_t parameter = input.parameter.load(relaxed);
      parameter != 0 && output.parameter.load(relaxed) == 0)
    output.parameter.store(parameter | computed_from_parameter, relaxed);

  const std::uint64_t given = input.lineage.load(relaxed);
  if (!is_foreign(given)) return;
  if (in_place) disturb(given);
  const std::uint64_t had = output.lineage.load(relaxed);
  const bool several = (given & claimed_by_several) != 0 || (claim_of(had) != claim_of(given) && is_foreign(had));
  const std::uint64_t now = last_serial.load(relaxed) << serial_shift | slot_of(interceptors.claim) << slot_shift;
  output.lineage.store(made_elsewhere | (several ? now | claimed_by_several : claim_of(given)), relaxed);
}

void note_raw_read(Storage& memory) noexcept {
  if (const std::uint64_t lineage = memory.lineage.load(relaxed); is_foreign(lineage)) disturb(lineage);
}

bool claim_was_disturbed() noexcept { return (live[slot_of(interceptors.claim)].load(relaxed) & disturbed) != 0; }

void mark_as_parameter(Storage& memory, bool trainable) noexcept {
  static constinit std::atomic<std::uint32_t> last{0};
  const std::uint32_t had = memory.parameter.load(relaxed);
  if (had == 0 || (had & computed_from_parameter) != 0)
    memory.parameter.store((last.fetch_add(4, relaxed) + 4) | (trainable ? trainable_parameter : 0), relaxed);
}

}  // namespace ndtape::detail
