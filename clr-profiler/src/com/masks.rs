//! Event masks, with the runtime's high mask in the upper half, and the callbacks that each turns on.

use super::interfaces::Callback;

pub const MODULES: u64 = 0x4;
pub const JIT: u64 = 0x20;
pub const EXCEPTIONS: u64 = 0x40;
pub const THREADS: u64 = 0x200;
pub const REJIT: u64 = 0x4_0000;
pub const STACK_SNAPSHOTS: u64 = 0x1000_0000;
const GC: u64 = 0x80;

const fn high(flags: u64) -> u64 {
    flags << 32
}

/// A profiler gets a callback if its mask has any of these.
#[inline(always)]
pub fn of(callback: Callback) -> u64 {
    use Callback::*;
    let is_within =
        |first: Callback, last: Callback| (first as usize..=last as usize).contains(&(callback as usize));
    match callback {
        FunctionUnloadStarted => 0x1,
        JITCachedFunctionSearchStarted | JITCachedFunctionSearchFinished => 0x2_0000,
        ReJITCompilationStarted | ReJITCompilationFinished => JIT,
        DynamicMethodJITCompilationStarted | DynamicMethodJITCompilationFinished => JIT,
        GetReJITParameters | ReJITError => REJIT,
        ThreadCreated | ThreadDestroyed | ThreadAssignedToOSThread | ThreadNameChanged => THREADS,
        UnmanagedToManagedTransition | ManagedToUnmanagedTransition => 0x800,
        ObjectAllocated => 0x100 | high(0x40 | 0x100),
        MovedReferences | MovedReferences2 => GC | high(0x20),
        GarbageCollectionStarted | GarbageCollectionFinished => GC | high(0x10),
        SurvivingReferences2 | ConditionalWeakTableElementReferences => GC,
        COMClassicVTableCreated | COMClassicVTableDestroyed => 0x2000,
        ExceptionCLRCatcherFound | ExceptionCLRCatcherExecute => 0x100_0000,
        GetAssemblyReferences => high(0x1),
        ModuleInMemorySymbolsUpdated => high(0x2),
        DynamicMethodUnloaded => high(0x4),
        EventPipeEventDelivered | EventPipeProviderCreated => high(0x80),
        _ if is_within(AppDomainCreationStarted, AppDomainShutdownFinished) => 0x10,
        _ if is_within(AssemblyLoadStarted, AssemblyUnloadFinished) => 0x8,
        _ if is_within(ModuleLoadStarted, ModuleAttachedToAssembly) => MODULES,
        _ if is_within(ClassLoadStarted, ClassUnloadFinished) => 0x2,
        _ if is_within(JITCompilationStarted, JITInlining) => JIT,
        _ if is_within(RemotingClientInvocationStarted, RemotingServerSendingReply) => 0x400,
        _ if is_within(RuntimeSuspendStarted, RuntimeThreadResumed) => 0x1_0000,
        _ if is_within(ObjectsAllocatedByClass, RootReferences)
            || is_within(SurvivingReferences, HandleDestroyed) =>
        {
            GC
        }
        _ if is_within(ExceptionThrown, ExceptionCatcherLeave) => EXCEPTIONS,
        _ => 0,
    }
}
