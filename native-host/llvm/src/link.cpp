// The C entry to lld's ELF linker, for link.rs.

#include <lld/Common/Driver.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/Signals.h>
#include <llvm/Support/raw_ostream.h>

LLD_HAS_DRIVER(elf)

// Runs lld and hands what it said to `report`. Returns whether it linked.
extern "C" bool davit_link_elf(const char *const *arguments, size_t count,
                               void (*report)(void *context, const char *text, size_t length), void *context) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  // Without this, a fatal error in lld ends the process before its message is shown.
  llvm::CrashRecoveryContext::Enable();
  lld::Result result = lld::lldMain({arguments, count}, stream, stream, {{lld::Gnu, &lld::elf::link}});
  // lld takes over SIGINT, SIGUSR1 and others to remove its temporary file, and they belong to the program around it.
  llvm::sys::unregisterHandlers();
  llvm::CrashRecoveryContext::Disable();
  report(context, text.data(), text.size());
  return result.retCode == 0;
}

// lld and llvm-sys name every back end that LLVM was built with. These empty definitions keep those that Davit never
// uses out of the program, which would otherwise be much larger and slower to start.
#define OMIT(name) extern "C" __attribute__((weak)) void LLVMInitialize##name() {}
#define OMIT_TARGET(name)                                           \
  OMIT(name##TargetInfo) OMIT(name##Target) OMIT(name##TargetMC)    \
  OMIT(name##AsmPrinter) OMIT(name##AsmParser) OMIT(name##Disassembler)

OMIT_TARGET(AVR)
OMIT_TARGET(BPF)
OMIT_TARGET(Hexagon)
OMIT_TARGET(Lanai)
OMIT_TARGET(LoongArch)
OMIT_TARGET(MSP430)
OMIT_TARGET(Mips)
OMIT_TARGET(NVPTX)
OMIT_TARGET(PowerPC)
OMIT_TARGET(SPIRV)
OMIT_TARGET(Sparc)
OMIT_TARGET(SystemZ)
OMIT_TARGET(VE)
OMIT_TARGET(XCore)
