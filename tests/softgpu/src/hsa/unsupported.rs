//! Functions that HIP imports and that have nothing to do here.

use super::*;

// Hints and tuning. Packets are always timed.
crate::always! { Status = SUCCESS =>
    hsa_shut_down hsa_memory_register hsa_memory_deregister hsa_amd_coherency_set_type hsa_amd_enable_logging
    hsa_amd_agent_set_async_scratch_limit hsa_amd_queue_cu_set_mask hsa_amd_queue_set_priority
    hsa_amd_profiling_async_copy_enable hsa_amd_profiling_set_profiler_enabled
}

// Graphics, direct storage, page migration, fabrics and tools. HIP copies images with kernels.
crate::always! { Status = NOT_SUPPORTED =>
    hsa_amd_interop_map_buffer hsa_amd_interop_unmap_buffer hsa_amd_image_create hsa_amd_portable_export_dmabuf
    hsa_amd_ais_file_read hsa_amd_ais_file_write
    hsa_amd_svm_attributes_get hsa_amd_svm_attributes_set hsa_amd_svm_prefetch_async
    hsa_system_get_major_extension_table hsa_executable_iterate_symbols
    hsa_system_extension_supported hsa_agent_extension_supported
    hsa_ext_image_export hsa_ext_image_import hsa_ext_image_mipmap_array_get_level hsa_amd_image_create_v2
    hsa_amd_interop_map_buffer_with_size hsa_amd_svm_discard_batch_async hsa_amd_queue_get_info
    hsa_amd_external_semaphore_handle_open hsa_amd_external_semaphore_handle_close
    hsa_amd_queue_signal_external_semaphore hsa_amd_queue_wait_external_semaphore
    hsa_amd_vmem_export_fabric_handle hsa_amd_vmem_import_fabric_handle
}
