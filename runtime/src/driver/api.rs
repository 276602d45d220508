//! The functions, types and constants in which CUDA's driver and HIP differ only by name.

use std::ffi::{c_char, c_void};

use super::table::{Status, table};

/// A stream, event, pool, graph, module or the like. Any thread may use one, once it has bound
/// the context.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub usize);

impl Handle {
    pub(crate) const NULL: Self = Self(0);
    /// The default stream that is a different one on each thread.
    pub(crate) const PER_THREAD_STREAM: Self = Self(2);
}

pub(crate) const INVALID_VALUE: Status = 1;
pub(crate) const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;
pub(crate) const CAPTURE_INVALIDATED: Status = 901;
pub(crate) const CAPTURE_IMPLICIT: Status = 906;

pub(crate) const STREAM_NON_BLOCKING: u32 = 1;
pub(crate) const EVENT_DEFAULT: u32 = 0;
pub(crate) const EVENT_DISABLE_TIMING: u32 = 2;
pub(crate) const CAPTURE_MODE_RELAXED: u32 = 2;
pub(crate) const CAPTURE_STATUS_NONE: u32 = 0;
pub(crate) const CAPTURE_STATUS_ACTIVE: u32 = 1;
pub(crate) const USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
pub(crate) const POINTER_DEVICE_ORDINAL: u32 = 9;
pub(crate) const POOL_RELEASE_THRESHOLD: u32 = 4;
pub(crate) const ALLOCATION_PINNED: u32 = 1;
pub(crate) const LOCATION_DEVICE: u32 = 1;

/// What a memory pool is made from. Zeros are the defaults.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PoolProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location_type: u32,
    pub location_id: i32,
    pub rest: [u64; 9],
}

pub(crate) type Destructor = unsafe extern "C" fn(*mut c_void);

table! {
    /// A function's first name is CUDA's, and its second HIP's.
    pub(crate) struct Api;

    fn create_stream(stream: *mut Handle, flags: u32) = cuStreamCreate | hipStreamCreateWithFlags;
    fn destroy_stream(stream: Handle) = cuStreamDestroy_v2 | hipStreamDestroy;
    fn synchronize_stream(stream: Handle) = cuStreamSynchronize | hipStreamSynchronize;
    fn wait_for_event(stream: Handle, event: Handle, flags: u32)
        = cuStreamWaitEvent | hipStreamWaitEvent;

    fn create_event(event: *mut Handle, flags: u32) = cuEventCreate | hipEventCreateWithFlags;
    fn destroy_event(event: Handle) = cuEventDestroy_v2 | hipEventDestroy;
    fn record_event(event: Handle, stream: Handle) = cuEventRecord | hipEventRecord;
    fn query_event(event: Handle) = cuEventQuery | hipEventQuery;
    fn synchronize_event(event: Handle) = cuEventSynchronize | hipEventSynchronize;
    fn elapsed_time(milliseconds: *mut f32, start: Handle, end: Handle)
        = cuEventElapsedTime | hipEventElapsedTime;

    fn create_pool(pool: *mut Handle, properties: *const PoolProperties)
        = cuMemPoolCreate | hipMemPoolCreate;
    fn destroy_pool(pool: Handle) = cuMemPoolDestroy | hipMemPoolDestroy;
    fn set_pool_attribute(pool: Handle, attribute: u32, value: *mut c_void)
        = cuMemPoolSetAttribute | hipMemPoolSetAttribute;
    fn trim_pool(pool: Handle, kept_bytes: usize) = cuMemPoolTrimTo | hipMemPoolTrimTo;
    fn allocate_now(address: *mut u64, bytes: usize) = cuMemAlloc_v2 | hipMalloc;
    fn allocate(address: *mut u64, bytes: usize, stream: Handle) = cuMemAllocAsync | hipMallocAsync;
    fn allocate_from_pool(address: *mut u64, bytes: usize, pool: Handle, stream: Handle)
        = cuMemAllocFromPoolAsync | hipMallocFromPoolAsync;
    fn free_now(address: u64) = cuMemFree_v2 | hipFree;
    fn free(address: u64, stream: Handle) = cuMemFreeAsync | hipFreeAsync;
    fn fill(to: u64, value: u8, bytes: usize, stream: Handle) = cuMemsetD8Async | hipMemsetD8Async;
    fn upload(to: u64, from: *const c_void, bytes: usize, stream: Handle)
        = cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync;
    fn download(to: *mut c_void, from: u64, bytes: usize, stream: Handle)
        = cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync;
    fn copy(to: u64, from: u64, bytes: usize, stream: Handle)
        = cuMemcpyDtoDAsync_v2 | hipMemcpyDtoDAsync;
    fn pointer_attribute(value: *mut c_void, attribute: u32, address: u64)
        = cuPointerGetAttribute | hipPointerGetAttribute;

    fn find_function(function: *mut Handle, module: Handle, symbol: *const c_char)
        = cuModuleGetFunction | hipModuleGetFunction;
    fn unload_module(module: Handle) = cuModuleUnload | hipModuleUnload;
    fn resident_blocks(count: *mut i32, function: Handle, threads: i32, shared_bytes: usize)
        = cuOccupancyMaxActiveBlocksPerMultiprocessor
        | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor;
    fn launch(
        function: Handle,
        blocks_x: u32, blocks_y: u32, blocks_z: u32,
        threads_x: u32, threads_y: u32, threads_z: u32,
        shared_bytes: u32, stream: Handle, params: *mut *mut c_void, extra: *mut *mut c_void
    ) = cuLaunchKernel | hipModuleLaunchKernel;

    fn exchange_capture_mode(mode: *mut u32)
        = cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode;
    fn begin_capture(stream: Handle, mode: u32) = cuStreamBeginCapture_v2 | hipStreamBeginCapture;
    fn end_capture(stream: Handle, graph: *mut Handle) = cuStreamEndCapture | hipStreamEndCapture;
    fn capture_status(stream: Handle, status: *mut u32)
        = cuStreamIsCapturing | hipStreamIsCapturing;
    fn capture_info(
        stream: Handle, status: *mut u32, id: *mut u64, graph: *mut Handle,
        nodes: *mut *const Handle, node_count: *mut usize
    ) = cuStreamGetCaptureInfo_v2 | hipStreamGetCaptureInfo_v2;
    fn instantiate_graph(instance: *mut Handle, graph: Handle, flags: u64)
        = cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags;
    fn launch_graph(instance: Handle, stream: Handle) = cuGraphLaunch | hipGraphLaunch;
    fn destroy_graph(graph: Handle) = cuGraphDestroy | hipGraphDestroy;
    fn destroy_instance(instance: Handle) = cuGraphExecDestroy | hipGraphExecDestroy;
    fn create_user_object(
        object: *mut Handle, data: *mut c_void, destroy: Destructor, references: u32, flags: u32
    ) = cuUserObjectCreate | hipUserObjectCreate;
    fn retain_user_object(graph: Handle, object: Handle, references: u32, flags: u32)
        = cuGraphRetainUserObject | hipGraphRetainUserObject;
    fn release_user_object(object: Handle, references: u32)
        = cuUserObjectRelease | hipUserObjectRelease;
}

impl Api {
    /// The failure of `call`, if it had returned `status`.
    pub(crate) fn failure(&self, call: &'static str, status: Status) -> super::Failure {
        self.dialect.failure(call, Some(status))
    }
}
