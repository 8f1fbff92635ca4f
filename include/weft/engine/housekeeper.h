// One slow thread that keeps idle workers answering their peers. NCCL has no progress call, and
// leaves a plugin alone for as long as it has no work.
#pragma once

namespace weft::engine {

class Worker;

// Any thread may call these, without the worker's lock.
namespace housekeeper {
void add(Worker& worker);
void remove(Worker& worker);  // returns once no visit is under way
}  // namespace housekeeper

}  // namespace weft::engine
