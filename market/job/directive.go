package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const defaultShebang = "#!/bin/sh\n"

// readDirectives returns the options in a script, and sets the body to store. As for sbatch, directives start in the
// first column and end at the first command.
func (r *request) readDirectives(text string) ([]use, error) {
	var (
		uses    []use
		body    []byte
		number  = r.linesBefore
		started bool
	)
	for line := range strings.Lines(text) {
		number++
		trimmed := strings.TrimSpace(line)
		if len(body) == 0 {
			if trimmed == "" {
				continue
			}
			if strings.HasPrefix(trimmed, "#!") {
				line = plainSpaces(trimmed) + "\n"
			} else {
				body = []byte(defaultShebang)
			}
		}
		from, rest := cutMarker(trimmed)
		at := use{layer: from, line: number}
		if from != 0 || isForeign(trimmed) {
			at.place = fmt.Sprintf("%s:%d", r.source.ScriptPath, number)
		}
		r.step.Script.Sbatch = r.step.Script.Sbatch || from == sbatchLine
		switch {
		case from != 0 && started:
			r.ignore(at, fmt.Sprintf("%.80q comes after the first command", trimmed))
		case started:
		case from != 0 && line[0] != '#':
			r.ignore(at, fmt.Sprintf("%.80q does not start in the first column", trimmed))
		case from != 0 && len(line) > maxLine:
			return nil, at.wrap(fmt.Errorf("the directive is longer than %d bytes; split it", maxLine))
		case from != 0:
			found, err := parseDirective(plainSpaces(rest), at)
			if err != nil {
				return nil, at.wrap(err)
			}
			uses, line = append(uses, found...), plainSpaces(line)
		case isForeign(trimmed):
			r.ignore(at, fmt.Sprintf("%.80q is for another batch system; Souk reads #SOUK and #SBATCH", trimmed))
		case trimmed == "":
			line = plainSpaces(line)
		case trimmed[0] != '#':
			started = true
		}
		body = append(body, line...)
	}
	r.files.Script = body
	return uses, nil
}

// plainSpaces replaces the no-break spaces that come with text copied from a web page.
var plainSpaces = strings.NewReplacer("\u00a0", " ", "\u202f", " ").Replace

// cutMarker says which kind of directive a line is, if any, and returns what follows the marker.
func cutMarker(line string) (from layer, rest string) {
	if rest, ok := strings.CutPrefix(line, "#SBATCH"); ok {
		return sbatchLine, rest
	}
	if rest, ok := strings.CutPrefix(line, "#SOUK"); ok {
		return soukLine, rest
	}
	return 0, ""
}

func isForeign(line string) bool {
	return slices.ContainsFunc([]string{"#PBS ", "#BSUB ", "#OAR ", "#$ -", "#SLURM "}, func(marker string) bool {
		return strings.HasPrefix(line, marker)
	})
}

// splitWords splits a directive as sbatch does. Quotes group, a backslash protects any next character but a blank,
// and a bare # starts a comment even inside a word.
func splitWords(text string) ([]string, error) {
	var (
		words           []string
		word            []byte
		quote           byte
		inWord, escaped bool
	)
scan:
	for _, c := range []byte(text) {
		switch {
		case quote == 0 && c < utf8.RuneSelf && unicode.IsSpace(rune(c)):
			if inWord {
				words = append(words, string(word))
			}
			word, inWord, escaped = nil, false, false
			continue
		case escaped:
			word, escaped = append(word, c), false
		case c == '\\':
			escaped = true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#':
			break scan
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is never closed; close it, or put a backslash before it", quote)
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, nil
}

// parseDirective reads the options on one line by the rules of getopt_long. Each starts as a copy of at.
func parseDirective(text string, at use) ([]use, error) {
	words, err := splitWords(text)
	if err != nil {
		return nil, err
	}
	var uses []use
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		var (
			o      *Option
			value  string
			joined bool
		)
		switch {
		case len(word) > 2 && strings.HasPrefix(word, "--"):
			word, value, joined = strings.Cut(word, "=")
			o, err = longOption(word[2:], at.layer)
		case len(word) > 1 && word[0] == '-' && word[1] != '-':
			word, value, joined = word[:2], word[2:], len(word) > 2
			o, err = shortOption(word[1:], at.layer)
		default:
			err = errStray(word, text)
		}
		switch {
		case err != nil:
			return nil, err
		case o.Arg != "" && !joined:
			if len(words) == 0 {
				return nil, fmt.Errorf("%s needs a value on the same line", word)
			}
			value, words = words[0], words[1:]
		case o.Arg == "" && joined && !o.optional && at.layer == sbatchLine:
			if word[1] == '-' || value[0] == '-' {
				return nil, fmt.Errorf("%s takes no value; remove %q", word, value)
			}
			// A short switch may share its dash with the options after it.
			words, value = slices.Insert(words, 0, "-"+value), ""
		}
		name := o.Name
		if at.layer == sbatchLine {
			name = o.sbatchName()
		}
		uses = append(uses, use{option: o, value: value, layer: at.layer, place: at.place + ": --" + name, line: at.line})
	}
	return uses, nil
}

func errStray(word, directive string) error {
	switch {
	case word == ":" || strings.EqualFold(word, "hetjob") || strings.EqualFold(word, "packjob"):
		return errors.New("heterogeneous jobs (hetjob) are not supported; submit each part as a job, or ask for the largest shape throughout")
	case placeholder.MatchString(directive):
		return errPlaceholder(strings.TrimSpace(directive))
	}
	return fmt.Errorf("%.80q is not an option; quote a value that holds blanks, put none around =, and start a comment with #", word)
}

func shortOption(letter string, from layer) (*Option, error) {
	in := inSouk
	if from == sbatchLine {
		in = inSbatch
	}
	if o := find(in, func(o *Option) bool { return o.Short == letter }); o != nil {
		return o, nil
	}
	return nil, fmt.Errorf("%q is not an option; correct it or remove it", "-"+letter)
}

func longOption(name string, from layer) (*Option, error) {
	if from == sbatchLine {
		return sbatchOption(name)
	}
	return soukOption(name)
}

func soukOption(name string) (*Option, error) {
	named := func(o *Option) bool { return o.Name == name || o.sbatchName() == name }
	if o := find(inSouk, named); o != nil {
		return o, nil
	}
	if find(inSbatch, named) != nil {
		return nil, fmt.Errorf("--%s is not a job flag; write it on a #SBATCH line", name)
	}
	return nil, fmt.Errorf("%.80q is not a job flag; `souk run --help` lists them", "--"+name)
}

// sbatchOption finds an option by its name, or by a prefix that no other has.
func sbatchOption(name string) (*Option, error) {
	if o := find(inSbatch|inSomeSbatch, func(o *Option) bool { return o.sbatchName() == name }); o != nil {
		return o, nil
	}
	var matches []string
	for i := range table {
		if o := &table[i]; o.in&inSbatch != 0 && name != "" && strings.HasPrefix(o.sbatchName(), name) {
			matches = append(matches, o.sbatchName())
		}
	}
	switch {
	case len(matches) == 1:
		return sbatchOption(matches[0])
	case len(matches) > 1:
		return nil, fmt.Errorf("--%s is ambiguous; write one of --%s", name, strings.Join(matches, ", --"))
	case find(inSouk, func(o *Option) bool { return o.Name == name }) != nil:
		return nil, fmt.Errorf("sbatch has no option --%s; write it on a #SOUK line", name)
	}
	return nil, fmt.Errorf("sbatch has no option %.80q; correct it, or switch the line off with a second #", "--"+name)
}
