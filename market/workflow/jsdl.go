package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/souk/souk/market/job"
)

// jsdl turns a job in the Job Submission Description Language 1.0 into options and a command.
type jsdl struct {
	dir     string
	keys    []job.Key
	remarks []string
	// mounts has the mount point of each file system that states one.
	mounts map[string]string
	// staged has the names of the files that are sent, and prepare the shell commands that put them in place.
	staged, prepare []string
	travels         bool
}

func readJSDL(source job.Source) (job.Draft, error) {
	file := source.ScriptPath
	switch {
	case len(source.Command) > 0:
		return job.Draft{}, fmt.Errorf("%.80q comes after %s, which takes no arguments; put flags before the file", source.Command[0], file)
	case len(source.Script) > job.MaxScript:
		return job.Draft{}, fmt.Errorf("%s is over the %d MiB of a JSDL file", file, job.MaxScript>>20)
	}
	root, err := parseXML(file, source.Script)
	if err != nil {
		return job.Draft{}, err
	}
	description := root.first("JobDescription")
	if root.Name.Local != "JobDefinition" || description == nil {
		return job.Draft{}, root.wrap(errors.New("this is not JSDL, which has a JobDescription inside a JobDefinition"))
	}
	j := &jsdl{dir: path.Dir(locate(source)), mounts: map[string]string{}}
	if source.Command, err = j.read(description, stem(file)); err != nil {
		return job.Draft{}, err
	}
	source.ScriptPath, source.Script, source.Keys = "", nil, j.keys
	draft, err := job.Read(source)
	if err != nil && !strings.HasPrefix(err.Error(), file) {
		err = description.at.wrap(err)
	}
	for _, e := range root.unused() {
		j.ignore(e, "it has no effect in Souk")
	}
	draft.Ignore(j.remarks...)
	return draft, err
}

func (j *jsdl) set(e *element, name, value string) {
	j.keys = append(j.keys, job.Key{Setting: job.Setting{Name: name, Value: value, Where: e.where()}, Dir: j.dir})
}

func (j *jsdl) ignore(e *element, why string) { j.remarks = append(j.remarks, e.where()+": "+why) }

// read returns the command.
func (j *jsdl) read(description *element, name string) ([]string, error) {
	identity, application := description.first("JobIdentification"), description.first("Application")
	named := cmp.Or(identity.first("JobName"), application.first("ApplicationName"), description)
	j.set(named, "name", cmp.Or(strings.Join(strings.Fields(named.value()), " "), printable(name), "job"))
	if project := identity.first("JobProject"); project.value() != "" {
		j.set(project, "account", project.value())
	}
	// These are for people to read.
	identity.use("Description")
	identity.use("JobAnnotation")
	application.use("Description")

	program := application.first("POSIXApplication")
	if program == nil {
		program = application.first("HPCProfileApplication")
	}
	if program.first("Executable").value() == "" {
		return nil, cmp.Or(program, application, description).wrap(errors.New("there is nothing to run; add a POSIXApplication or an HPCProfileApplication with an Executable"))
	}
	if err := j.readResources(description.first("Resources"), program); err != nil {
		return nil, err
	}
	for _, staging := range description.use("DataStaging") {
		if err := j.readStaging(staging); err != nil {
			return nil, err
		}
	}
	return j.readProgram(program), nil
}

// path puts a value on the file system that its element names. One with no mount point is the task's folder.
func (j *jsdl) path(e *element, value string) string {
	if system := e.attribute("filesystemName"); system != "" {
		return path.Join(cmp.Or(j.mounts[system], "."), value)
	}
	return value
}

func (j *jsdl) readProgram(program *element) []string {
	for _, e := range program.use("Environment") {
		j.set(e, "env", e.attribute("name")+"="+j.path(e, string(e.text)))
	}
	for i, e := range []*element{program.first("Output"), program.first("Error")} {
		if e.value() != "" {
			j.set(e, []string{"output", "error"}[i], strings.ReplaceAll(j.path(e, e.value()), "%", "%%"))
		}
	}
	if e := program.first("WorkingDirectory"); e.value() != "" {
		if dir := j.path(e, e.value()); path.IsAbs(dir) && !j.travels {
			j.set(e, "chdir", dir)
		} else {
			j.ignore(e, "the task runs in a fresh folder")
		}
	}

	executable := program.first("Executable")
	command := []string{j.path(executable, executable.value())}
	if name := path.Clean(command[0]); slices.Contains(j.staged, name) {
		command[0] = "./" + name
	}
	for _, e := range program.use("Argument") {
		command = append(command, j.path(e, string(e.text)))
	}
	start := `exec "$@"`
	if e := program.first("Input"); e.value() != "" {
		start += " < " + quoteShell(j.path(e, e.value()))
	} else if j.prepare == nil {
		return command
	}
	return append([]string{"sh", "-e", "-c", strings.Join(append(j.prepare, start), "\n"), "sh"}, command...)
}

func quoteShell(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (j *jsdl) readStaging(staging *element) error {
	named, source, target := staging.first("FileName"), staging.first("Source"), staging.first("Target")
	if !filepath.IsLocal(named.value()) {
		return cmp.Or(named, staging).wrap(fmt.Errorf("%.200q is not a path inside the task's folder; give a relative FileName", named.value()))
	}
	name := path.Clean(named.value())
	if system := staging.first("FilesystemName"); j.mounts[system.value()] != "" {
		j.ignore(system, "files are staged in the task's own folder")
	}
	// A task's folder is fresh and is removed afterwards, so there is nothing to overwrite or to leave behind.
	staging.use("DeleteOnTermination")
	if flag := staging.first("CreationFlag"); flag.value() == "append" {
		j.ignore(flag, "Souk appends to no file")
	}
	j.travels = j.travels || source != nil || target != nil
	if target != nil {
		j.set(target, "fetch", "./"+job.QuoteGlob(name))
		if uri := target.first("URI"); uri.value() != "" {
			j.ignore(uri, fmt.Sprintf("%.200q comes back to the job's folder, or to --into", name))
		}
	}
	if source == nil {
		return nil
	}
	uri := cmp.Or(source.first("URI"), source)
	file, err := localFile(cmp.Or(uri.value(), (&url.URL{Path: name}).String()))
	if err != nil {
		return uri.wrap(err)
	}
	j.set(uri, "send", file)
	j.staged = append(j.staged, name)
	if lands := (job.Path{Name: file, Dir: j.dir}).Lands(); lands != name {
		j.prepare = append(j.prepare, fmt.Sprintf("mkdir -p -- %s; cp -pR -- %s %s", quoteShell(path.Dir(name)), quoteShell(lands), quoteShell(name)))
	}
	return nil
}

func localFile(uri string) (string, error) {
	u, err := url.Parse(uri)
	if err == nil && u.Opaque != "" {
		u.Path, err = url.PathUnescape(u.Opaque)
	}
	if err != nil || u.Scheme != "" && u.Scheme != "file" || u.Host != "" && u.Host != "localhost" || u.Path == "" || u.RawQuery+u.Fragment != "" {
		return "", fmt.Errorf("%.200q is not the address of a local file; download it first, and write its path or file:///PATH", uri)
	}
	return u.Path, nil
}
