package agent

import (
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
)

// warnsByTerm matches the option with which a job asks Slurm for SIGTERM ahead of its time limit.
var warnsByTerm = regexp.MustCompile(`(?i)^--signal=R?BR?:((SIG)?TERM|15)(@|$)`)

// catchSignals halts the agent when the batch system ends the job. It returns the signals that are meant for the task
// of an Own allocation, whose place as the job's script the agent has taken.
func (a *agent) catchSignals() <-chan os.Signal {
	caught, warnings := make(chan os.Signal, 8), make(chan os.Signal, 8)
	signal.Notify(caught, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU)
	own, warningDue := a.setup.Shape.Own, slices.ContainsFunc(a.setup.Shape.Sbatch, warnsByTerm.MatchString)
	go func() {
		for sig := range caught {
			switch {
			case own && (sig != syscall.SIGTERM || warningDue):
				warningDue = warningDue && sig != syscall.SIGTERM
				select {
				case warnings <- sig:
				default:
				}
			case sig == syscall.SIGTERM, sig == syscall.SIGINT, sig == syscall.SIGHUP, sig == syscall.SIGQUIT:
				a.halt("the batch system ended its allocation")
			}
		}
	}()
	return warnings
}
