#include PROGRAM

extern "C" u64 emulated_exchange_bytes() { return exchange_bytes; }

extern "C" void emulate(const Launch* launch, int block_count, unsigned seed) {
  emulator::kernel = [launch] { decode(*launch); };
  emulator::run_grid(block_count, seed);
}
