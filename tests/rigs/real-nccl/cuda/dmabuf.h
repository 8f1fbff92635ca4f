// DMA-BUF, under --dmabuf. The file only names the memory, as the real-efa rig's device expects.
#pragma once

namespace standin {

bool has_exported_dmabuf();  // for NCCL; libfabric exports some merely to see whether it can

}  // namespace standin
