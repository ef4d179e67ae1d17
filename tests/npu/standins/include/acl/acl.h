// The one function of CANN's runtime that launchers call.
#pragma once
#include <utility>

#include "stream.h"

enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };

inline int aclrtGetLastError(aclrtLastErrLevel) { return std::exchange(standin::last_error, 0); }
