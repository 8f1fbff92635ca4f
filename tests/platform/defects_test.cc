// Which releases of libfabric can fail over.
#include "weft/fabric/defects.h"

#include <rdma/fabric.h>

#include "tests/support/catch.h"

namespace weft::fabric {
namespace {

TEST_CASE("failover names the release that it needs") {
  CHECK(failover_defect("efa", "efa", FI_VERSION(122, 0))
            .starts_with("Failover needs libfabric 2.1 "));
  CHECK(failover_defect("efa", "efa", FI_VERSION(200, 0))
            .starts_with("Failover needs libfabric 2.1 "));
  CHECK(failover_defect("efa", "efa", FI_VERSION(204, 0))
            .starts_with("Failover needs libfabric 2.5 "));
  CHECK(failover_defect("efa", "efa", FI_VERSION(205, 0)).empty());
  CHECK(failover_defect("efa", "efa-direct", FI_VERSION(201, 0)).empty());
  CHECK(failover_defect("tcp", "127.0.0.1/32", FI_VERSION(122, 0)).empty());
}

}  // namespace
}  // namespace weft::fabric
