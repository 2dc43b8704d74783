package job

import "fmt"

// What the encoding adds, at most, to each part of a step.
const perStep, perText, perRun, perInput, perTask, perNeed = 1024, 5, 48, 72, 24, 48

// Weight is a little more than the bytes that s takes when encoded.
func (s *Step) Weight() int { return s.measure().whole }

// measures is the sizes of a step that have limits.
type measures struct {
	// whole is the step's weight, and common the part of it that MaxWeight bounds.
	whole, common int
	// inputs and each count the user's own, and made the rest of both.
	inputs, each, made int
}

func (s *Step) measure() measures {
	m := measures{common: s.weighOptions(), whole: s.Saves.weight()}
	for i := range s.Inputs {
		if in := &s.Inputs[i]; in.Made {
			m.made++
			m.whole += in.Weight()
		} else {
			m.inputs++
			m.common += in.Weight()
		}
	}
	for i := range s.Each {
		if m.whole += s.Each[i].Weight(); s.Each[i].Made {
			m.made++
		} else {
			m.each++
		}
	}
	for _, need := range s.Needs {
		m.whole += perNeed + len(need.Step) + len(need.When) + len(need.As)
	}
	m.whole += m.common
	return m
}

func (s *Step) weighOptions() int {
	b := &s.Batch
	n := perStep + perRun*len(s.Array) + len(s.Lines.Data) + weighTexts(s.Name, s.Require, s.Chdir, s.Stdout, s.Stderr, b.GPUType, b.Container)
	for _, list := range [][]string{s.Command, s.Sites, s.Fetch, s.Env, b.Sbatch} {
		n += weighTexts(list...)
	}
	for _, values := range []BySite{b.Partition, b.Account, b.QOS, b.Constraint, b.Queue} {
		n += values.weight()
	}
	for name, paths := range s.Data {
		n += perText + weighTexts(name) + paths.weight()
	}
	for site := range s.Estimate {
		n += 2*perText + 8 + len(site)
	}
	n += s.Booking.weight()
	if s.Script != nil {
		n += len(s.Script.Name) + len(s.Script.Body.Data)
	}
	return n
}

// Weight is what in adds to a step's.
func (in *Input) Weight() int {
	n := perInput + len(in.Path) + len(in.Content.Data) + len(in.Content.Sum) + weighTexts(in.From...)
	if in.Made {
		n += 3 * perText
	}
	return n
}

// Weight is what in adds to a step's.
func (in *TaskInput) Weight() int { return perTask + in.Input.Weight() }

func (b BySite) weight() (n int) {
	for site, value := range b {
		n += weighTexts(site, value)
	}
	return n
}

func weighTexts(texts ...string) (n int) {
	for _, t := range texts {
		n += perText + len(t)
	}
	return n
}

func (s *Step) checkSize() error {
	switch m := s.measure(); {
	case m.inputs > MaxInputs:
		return fmt.Errorf("the job sends %d paths, and the most is %d; send the folder that holds them", m.inputs, MaxInputs)
	case m.each > MaxEach:
		return fmt.Errorf("--send-each: %w", errManyEach)
	case m.made > MaxMade:
		return fmt.Errorf("the step takes the files of %d tasks, and the most is %d; gather them in stages", m.made, MaxMade)
	case m.common > MaxWeight:
		return fmt.Errorf("the job's description is over %d MiB; send a folder in place of many files, and put long arguments in a file", MaxWeight>>20)
	case m.made > 0 && m.whole > MaxMadeWeight:
		return fmt.Errorf("the list of the files that the step takes is over %d MiB; gather them in stages", MaxMadeWeight>>20)
	case m.whole > maxWhole:
		return fmt.Errorf("the step's needs and the list of its tasks' files are over %d MiB; split the step", maxWhole>>20)
	case len(s.Fetch) > maxGlobs:
		return fmt.Errorf("--fetch: there are more than %d patterns; use wildcards", maxGlobs)
	}
	return nil
}
