//! What tracing asks of the runtime: IL, metadata, compiling again, and stacks.

use super::info::{MethodKey, Runtime};
use super::interfaces::Info;
use super::object::{Foreign, at, out};
use super::{Guid, HResult, OK};

const METADATA_IMPORT: u128 = 0x7DAC8207_D3AE_4C75_9B67_92801A497D44;
const METADATA_EMIT: u128 = 0xBA3FEE4C_ECB9_4E41_83B7_183FA41CD859;
const FOR_WRITING: usize = 1;
const GET_METHOD_PROPS: usize = 30;
const GET_SIGNATURE_FROM_TOKEN: usize = 41;
const GET_TOKEN_FROM_SIGNATURE: usize = 23;
const SET_BODY: usize = 4;
const SET_OFFSET_MAP: usize = 5;
const IS_GENERIC: HResult = 0x8013_1357_u32.cast_signed();
pub const BLOCK_INLINING: usize = 1;
pub const ASK_ABOUT_INLINERS: usize = 2;

/// Bytes of the runtime's, which a call has just given.
///
/// # Safety
/// If the call succeeded, they must be there.
unsafe fn copy(result: HResult, start: usize, len: u32) -> Option<Vec<u8>> {
    // SAFETY: the caller's promise.
    (result >= 0 && start != 0)
        .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, len as usize) }.to_vec())
}

/// A module's metadata, open for adding signatures.
pub struct Metadata {
    import: Foreign,
    emit: Foreign,
}

impl Metadata {
    pub fn method_signature(&self, token: u32) -> Option<Vec<u8>> {
        let (mut start, mut len) = (0usize, 0u32);
        let arguments = [token as usize, 0, 0, 0, 0, 0, out(&mut start), out(&mut len), 0, 0];
        // SAFETY: the other results may be left out.
        unsafe { copy(self.import.call(GET_METHOD_PROPS, &arguments), start, len) }
    }

    pub fn signature(&self, token: u32) -> Option<Vec<u8>> {
        let (mut start, mut len) = (0usize, 0u32);
        // SAFETY: it gives an address and a length.
        unsafe {
            copy(
                self.import.call(GET_SIGNATURE_FROM_TOKEN, &[token as usize, out(&mut start), out(&mut len)]),
                start,
                len,
            )
        }
    }

    pub fn token(&self, signature: &[u8]) -> Option<u32> {
        let mut token = 0u32;
        // SAFETY: it copies the signature.
        let result = unsafe {
            self.emit.call(GET_TOKEN_FROM_SIGNATURE, &[at(signature), signature.len(), out(&mut token)])
        };
        (result >= 0).then_some(token)
    }
}

impl Drop for Metadata {
    fn drop(&mut self) {
        // SAFETY: we hold a reference to each.
        unsafe { (self.import.release(), self.emit.release()) };
    }
}

/// Gives a method that is about to be compiled again its new IL, with the old and new offset of each instruction.
///
/// # Safety
/// `control` must be its `ICorProfilerFunctionControl`.
pub unsafe fn replace_body(control: Foreign, body: &[u8], offsets: &[[u32; 2]]) -> Option<()> {
    let map = Vec::from_iter(offsets.iter().map(|&[old, new]| [old, new, true.into()]));
    // SAFETY: the caller's promise, and it copies both.
    unsafe {
        (control.call(SET_BODY, &[body.len(), at(body)]) >= 0)
            .then(|| _ = control.call(SET_OFFSET_MAP, &[map.len(), at(&map[..])]))
    }
}

extern "system" fn on_frame(
    function: usize,
    _ip: usize,
    _: usize,
    _: u32,
    _: usize,
    functions: &mut Vec<usize>,
) -> HResult {
    functions.extend(Some(function).filter(|&function| function != 0 && functions.last() != Some(&function)));
    OK
}

impl Runtime {
    pub fn metadata(&self, module: usize) -> Option<Metadata> {
        let (id, mut import) = (Guid::new(METADATA_IMPORT), Foreign::NULL);
        // SAFETY: it gives that interface, with a reference.
        unsafe {
            (self.call(Info::GetModuleMetaData, &[module, FOR_WRITING, at(&id), out(&mut import)]) == OK)
                .then_some(())?;
            Some(Metadata { import, emit: import.query(&Guid::new(METADATA_EMIT))? })
        }
    }

    pub fn body(&self, method: MethodKey) -> Option<Vec<u8>> {
        let (mut start, mut len) = (0usize, 0u32);
        let arguments = [method.module, method.token as usize, out(&mut start), out(&mut len)];
        // SAFETY: it gives an address and a length.
        unsafe { copy(self.call(Info::GetILFunctionBody, &arguments), start, len) }
    }

    fn request(&self, request: Info, before: &[usize], methods: &[MethodKey], after: &[usize]) -> HResult {
        let (modules, tokens): (Vec<_>, Vec<_>) =
            methods.iter().map(|method| (method.module, method.token)).unzip();
        let arguments = [before, &[methods.len(), at(&modules[..]), at(&tokens[..])], after].concat();
        // SAFETY: each such request takes a count and two arrays of it.
        if methods.is_empty() { OK } else { unsafe { self.call(request, &arguments) } }
    }

    /// Has them compiled again at their next call.
    pub fn rejit(&self, methods: &[MethodKey]) -> HResult {
        self.request(Info::RequestReJIT, &[], methods, &[])
    }

    /// The same, and also each method that has inlined one of them. Returns the precompiled ones among those.
    pub fn rejit_with_inliners(&self, methods: &[MethodKey]) -> Result<Vec<MethodKey>, HResult> {
        // The runtime's own search crashes some versions if a method is not loaded, and then the JIT has not inlined it.
        let is_loaded = |&MethodKey { module, token }: &MethodKey| {
            // SAFETY: it gives an id.
            let result =
                unsafe { self.call(Info::GetFunctionFromToken, &[module, token as usize, out(&mut 0usize)]) };
            matches!(result, OK | IS_GENERIC)
        };
        let (loaded, mut others): (Vec<_>, Vec<_>) =
            methods.iter().partition(|method| self.has(Info::RequestReJITWithInliners) && is_loaded(method));
        let precompiled = others.iter().flat_map(|&MethodKey { module, token }| {
            // SAFETY: it takes these, and says whether the list is incomplete.
            unsafe {
                self.list(
                    Info::EnumNgenModuleMethodsInliningThisMethod,
                    &[module, module, token as usize, out(&mut 0i32)],
                )
            }
        });
        let mut inliners = Vec::from_iter(precompiled.map(|[module, token]| MethodKey::new(module, token)));
        inliners.sort_unstable();
        inliners.dedup();
        inliners.retain(|inliner| methods.binary_search(inliner).is_err());
        others.extend(&inliners);
        let results = [
            self.rejit(&others),
            self.request(
                Info::RequestReJITWithInliners,
                &[BLOCK_INLINING | ASK_ABOUT_INLINERS],
                &loaded,
                &[],
            ),
        ];
        results.into_iter().find(|&result| result < 0).map_or(Ok(inliners), Err)
    }

    /// Brings back the code that they first had.
    pub fn revert(&self, methods: &[MethodKey]) {
        self.request(Info::RequestRevert, &[], methods, &[0]);
    }

    /// The methods that threads are in. `meanwhile` runs before any thread goes on. `None` if they could not be stopped.
    pub fn methods_on_stacks(&self, meanwhile: impl FnOnce()) -> Option<Vec<MethodKey>> {
        const ATTEMPTS: usize = 500;
        let mut functions = Vec::<usize>::new();
        // SAFETY: the threads are stopped while their stacks are walked, and the callback has the form that is asked for.
        unsafe {
            // It fails while a collection has stopped them.
            let suspend = |attempt| {
                std::thread::sleep(std::time::Duration::from_millis(if attempt == 0 { 0 } else { 2 }));
                self.call(Info::SuspendRuntime, &[]) >= 0
            };
            if !(self.has(Info::SuspendRuntime) && (0..ATTEMPTS).any(suspend)) {
                meanwhile();
                return None;
            }
            for thread in self.threads() {
                self.call(
                    Info::DoStackSnapshot,
                    &[thread, on_frame as *const () as usize, 0, out(&mut functions), 0, 0],
                );
            }
            functions.sort_unstable();
            functions.dedup();
            let methods = functions.into_iter().filter_map(|function| self.definition(function)).collect();
            meanwhile();
            self.call(Info::ResumeRuntime, &[]);
            Some(methods)
        }
    }
}
