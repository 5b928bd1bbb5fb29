//! The profiling interfaces, from `corprof.idl` in dotnet/runtime. Each version extends the one before.
//!
//! A method is listed with the number of its arguments, none of which is larger than a pointer.

use super::object::{Function, Object, Receiver};

macro_rules! interfaces {
    ($family:ident: $($id:literal { $($method:ident($arguments:literal))* })*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names, reason = "the names are the runtime's")]
        pub enum $family { $($($method,)*)* }

        impl $family {
            /// Of each version, from the first.
            pub const IDS: &[u128] = &[$($id),*];
            const ALL: &[Self] = &[$($(Self::$method,)*)*];

            /// Its place in the table of functions, after those of `IUnknown`.
            pub const fn slot(self) -> usize {
                self as usize + 3
            }

            /// The first that has it, counting from 1.
            #[inline(always)]
            pub fn version(self) -> usize {
                let lasts = [$(*[$(Self::$method as usize),*].last().unwrap_or(&0)),*];
                1 + lasts.iter().filter(|&&last| last < self as usize).count()
            }

            /// The table of an object of ours that has every version.
            pub const fn functions<R: Receiver>() -> [Function; 3 + Self::ALL.len()] {
                [
                    Function(Object::<R>::query as _),
                    Function(Object::<R>::add_reference as _),
                    Function(Object::<R>::release as _),
                    $($(Object::<R>::entry::<{ $family::$method as usize }>($arguments),)*)*
                ]
            }
        }

        impl From<usize> for $family {
            #[inline(always)]
            fn from(index: usize) -> Self {
                Self::ALL[index]
            }
        }
    };
}

interfaces! {
    Callback:
    0x176FBED1_A55C_4796_98CA_A9DA0EF883E7 { // Callback
        Initialize(1) Shutdown(0) AppDomainCreationStarted(1) AppDomainCreationFinished(2)
        AppDomainShutdownStarted(1) AppDomainShutdownFinished(2) AssemblyLoadStarted(1)
        AssemblyLoadFinished(2) AssemblyUnloadStarted(1) AssemblyUnloadFinished(2) ModuleLoadStarted(1)
        ModuleLoadFinished(2) ModuleUnloadStarted(1) ModuleUnloadFinished(2) ModuleAttachedToAssembly(2)
        ClassLoadStarted(1) ClassLoadFinished(2) ClassUnloadStarted(1) ClassUnloadFinished(2)
        FunctionUnloadStarted(1) JITCompilationStarted(2) JITCompilationFinished(3)
        JITCachedFunctionSearchStarted(2) JITCachedFunctionSearchFinished(2) JITFunctionPitched(1)
        JITInlining(3) ThreadCreated(1) ThreadDestroyed(1) ThreadAssignedToOSThread(2)
        RemotingClientInvocationStarted(0) RemotingClientSendingMessage(2) RemotingClientReceivingReply(2)
        RemotingClientInvocationFinished(0) RemotingServerReceivingMessage(2)
        RemotingServerInvocationStarted(0) RemotingServerInvocationReturned(0) RemotingServerSendingReply(2)
        UnmanagedToManagedTransition(2) ManagedToUnmanagedTransition(2) RuntimeSuspendStarted(1)
        RuntimeSuspendFinished(0) RuntimeSuspendAborted(0) RuntimeResumeStarted(0) RuntimeResumeFinished(0)
        RuntimeThreadSuspended(1) RuntimeThreadResumed(1) MovedReferences(4) ObjectAllocated(2)
        ObjectsAllocatedByClass(3) ObjectReferences(4) RootReferences(2) ExceptionThrown(1)
        ExceptionSearchFunctionEnter(1) ExceptionSearchFunctionLeave(0) ExceptionSearchFilterEnter(1)
        ExceptionSearchFilterLeave(0) ExceptionSearchCatcherFound(1) ExceptionOSHandlerEnter(1)
        ExceptionOSHandlerLeave(1) ExceptionUnwindFunctionEnter(1) ExceptionUnwindFunctionLeave(0)
        ExceptionUnwindFinallyEnter(1) ExceptionUnwindFinallyLeave(0) ExceptionCatcherEnter(2)
        ExceptionCatcherLeave(0) COMClassicVTableCreated(4) COMClassicVTableDestroyed(3)
        ExceptionCLRCatcherFound(0) ExceptionCLRCatcherExecute(0)
    }
    0x8A8CC829_CCF2_49FE_BBAE_0F022228071A { // Callback2
        ThreadNameChanged(3) GarbageCollectionStarted(3) SurvivingReferences(3) GarbageCollectionFinished(0)
        FinalizeableObjectQueued(2) RootReferences2(5) HandleCreated(2) HandleDestroyed(1)
    }
    0x4FD2ED52_7731_4B8D_9469_03D2CC3086C5 { // Callback3
        InitializeForAttach(3) ProfilerAttachComplete(0) ProfilerDetachSucceeded(0)
    }
    0x7B63B2E3_107D_4D48_B2F6_F61E229470D2 { // Callback4
        ReJITCompilationStarted(3) GetReJITParameters(3) ReJITCompilationFinished(4) ReJITError(4)
        MovedReferences2(4) SurvivingReferences2(3)
    }
    0x8DFBA405_8C9F_45F8_BFFA_83B14CEF78B5 { // Callback5
        ConditionalWeakTableElementReferences(4)
    }
    0xFC13DF4B_4448_4F4F_950C_BA8D19D00C36 { // Callback6
        GetAssemblyReferences(2)
    }
    0xF76A2DBA_1D52_4539_866C_2AA518F9EFC3 { // Callback7
        ModuleInMemorySymbolsUpdated(1)
    }
    0x5BED9B15_C079_4D47_BFE2_215A140C07E0 { // Callback8
        DynamicMethodJITCompilationStarted(4) DynamicMethodJITCompilationFinished(3)
    }
    0x27583EC3_C8F5_482F_8052_194B8CE4705A { // Callback9
        DynamicMethodUnloaded(1)
    }
    0xCEC5B60E_C69C_495F_87F6_84D28EE16FFB { // Callback10
        EventPipeEventDelivered(12) EventPipeProviderCreated(1)
    }
    0x42350846_AAED_47F7_B128_FD0C98881CDE { // Callback11
        LoadAsNotificationOnly(1)
    }
}

interfaces! {
    Info:
    0x28B5557D_3F3F_48B4_90B2_5F9EEA2F6C48 { // Info
        GetClassFromObject(2) GetClassFromToken(3) GetCodeInfo(3) GetEventMask(1) GetFunctionFromIP(2)
        GetFunctionFromToken(3) GetHandleFromThread(2) GetObjectSize(2) IsArrayClass(4) GetThreadInfo(2)
        GetCurrentThreadID(1) GetClassIDInfo(3) GetFunctionInfo(4) SetEventMask(1)
        SetEnterLeaveFunctionHooks(3) SetFunctionIDMapper(1) GetTokenAndMetaDataFromFunction(4)
        GetModuleInfo(6) GetModuleMetaData(4) GetILFunctionBody(4) GetILFunctionBodyAllocator(2)
        SetILFunctionBody(3) GetAppDomainInfo(5) GetAssemblyInfo(6) SetFunctionReJIT(1) ForceGC(0)
        SetILInstrumentedCodeMap(4) GetInprocInspectionInterface(1) GetInprocInspectionIThisThread(1)
        GetThreadContext(2) BeginInprocDebugging(2) EndInprocDebugging(1) GetILToNativeMapping(4)
    }
    0xCC0935CD_A518_487D_B0BB_A93214E65478 { // Info2
        DoStackSnapshot(6) SetEnterLeaveFunctionHooks2(3) GetFunctionInfo2(8) GetStringLayout(3)
        GetClassLayout(5) GetClassIDInfo2(7) GetCodeInfo2(4) GetClassFromTokenAndTypeArgs(5)
        GetFunctionFromTokenAndTypeArgs(6) EnumModuleFrozenObjects(2) GetArrayObjectInfo(5)
        GetBoxClassLayout(2) GetThreadAppDomain(2) GetRVAStaticAddress(3) GetAppDomainStaticAddress(4)
        GetThreadStaticAddress(4) GetContextStaticAddress(4) GetStaticFieldInfo(3) GetGenerationBounds(3)
        GetObjectGeneration(2) GetNotifiedExceptionClauseInfo(1)
    }
    0xB555ED4F_452A_4E54_8B39_B5360BAD32A0 { // Info3
        EnumJITedFunctions(1) RequestProfilerDetach(1) SetFunctionIDMapper2(2) GetStringLayout2(2)
        SetEnterLeaveFunctionHooks3(3) SetEnterLeaveFunctionHooks3WithInfo(3) GetFunctionEnter3Info(5)
        GetFunctionLeave3Info(4) GetFunctionTailcall3Info(3) EnumModules(1) GetRuntimeInformation(9)
        GetThreadStaticAddress2(5) GetAppDomainsContainingModule(4) GetModuleInfo2(7)
    }
    0x0D8FDCAA_6257_47BF_B1BF_94DAC88466EE { // Info4
        EnumThreads(1) InitializeCurrentThread(0) RequestReJIT(3) RequestRevert(4) GetCodeInfo3(5)
        GetFunctionFromIP2(3) GetReJITIDs(4) GetILToNativeMapping2(5) EnumJITedFunctions2(1)
        GetObjectSize2(2)
    }
    0x07602928_CE38_4B83_81E7_74ADAF781214 { // Info5
        GetEventMask2(2) SetEventMask2(2)
    }
    0xF30A070D_BFFB_46A7_B1D8_8781EF7B698A { // Info6
        EnumNgenModuleMethodsInliningThisMethod(5)
    }
    0x9AEECC0D_63E0_4187_8C00_E312F503F663 { // Info7
        ApplyMetaData(1) GetInMemorySymbolsLength(2) ReadInMemorySymbols(5)
    }
    0xC5AC80A6_782E_4716_8044_39598C60CFBF { // Info8
        IsFunctionDynamic(2) GetFunctionFromIP3(3) GetDynamicFunctionInfo(7)
    }
    0x008170DB_F8CC_4796_9A51_DC8AA0B47012 { // Info9
        GetNativeCodeStartAddresses(5) GetILToNativeMapping3(4) GetCodeInfo4(4)
    }
    0x2F1B5152_C869_40C9_AA5F_3ABE026BD720 { // Info10
        EnumerateObjectReferences(3) IsFrozenObject(2) GetLOHObjectSizeThreshold(1)
        RequestReJITWithInliners(4) SuspendRuntime(0) ResumeRuntime(0)
    }
    0x06398876_8987_4154_B621_40A00D6E4D04 { // Info11
        GetEnvironmentVariableA(4) SetEnvironmentVariable(2)
    }
    0x27B24CCD_1CB1_47C5_96EE_98190DC30959 { // Info12
        EventPipeStartSession(4) EventPipeAddProviderToSession(2) EventPipeStopSession(1)
        EventPipeCreateProvider(2) EventPipeGetProviderInfo(4) EventPipeDefineEvent(11)
        EventPipeWriteEvent(5)
    }
    0x6E6C7EE2_0701_4EC2_9D29_2E8733B66934 { // Info13
        CreateHandle(3) DestroyHandle(1) GetObjectIDFromHandle(2)
    }
    0xF460E352_D76D_4FE9_835F_F6AF9D6E862D { // Info14
        EnumerateNonGCObjects(1) GetNonGCHeapBounds(3) EventPipeCreateProvider2(3)
    }
    0xB446462D_BD22_41DD_872D_DC714C49EB56 { // Info15
        EnumerateGCHeapObjects(2)
    }
}
