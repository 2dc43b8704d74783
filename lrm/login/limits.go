package login

import (
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A login also sets things that are not variables, as with "ulimit -s unlimited". They travel in the Env as one.
const (
	limitsVariable = "SOUK_LOGIN_LIMITS"
	saveLimits     = `export ` + limitsVariable + `="$(umask; ulimit -Ss; ulimit -Sc; ulimit -Sl)"`
)

// ApplyLimits gives this process, and so its children, the umask and the limits on stack, core files and locked memory
// that the login left. Other limits could starve this process itself. It returns e less the record of them.
func (e Env) ApplyLimits() Env {
	resources := []int{unix.RLIMIT_STACK, unix.RLIMIT_CORE, unix.RLIMIT_MEMLOCK}
	if values := strings.Fields(e.Get(limitsVariable)); len(values) == 1+len(resources) {
		if mask, err := strconv.ParseUint(values[0], 8, 9); err == nil {
			syscall.Umask(int(mask))
		}
		for i, resource := range resources {
			var limit unix.Rlimit
			if unix.Getrlimit(resource, &limit) != nil {
				continue
			}
			limit.Cur = limit.Max
			if kB, err := strconv.ParseUint(values[1+i], 10, 50); err == nil {
				limit.Cur = min(kB<<10, limit.Max)
			}
			_ = unix.Setrlimit(resource, &limit) // Within the hard limit it cannot fail.
		}
	}
	return e.Without(func(key string) bool { return key == limitsVariable })
}
