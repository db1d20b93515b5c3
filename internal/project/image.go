package project

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// image is what a stage of a Dockerfile gives a container, besides the executable.
type image struct {
	entrypoint, cmd []string
	env             []corev1.EnvVar
	// files leads paths in the image to the repository's files that are copied there.
	files   map[string]string
	workDir string
}

var (
	continuation = regexp.MustCompile(`\\[ \t]*\r?\n`)
	variable     = regexp.MustCompile(`(\w+)=("[^"]*"|\S*)`)
)

func isDockerfile(base string) bool {
	return strings.Contains(base, "Dockerfile") || strings.Contains(base, "Containerfile")
}

// addImages gives each program the first stage of a Dockerfile that starts it.
func addImages(ctx context.Context, r *repository, mains []*mainPackage) {
	for _, text := range r.texts(ctx, maxRecipeSize, isDockerfile) {
		for _, stage := range r.stagesOf(string(text)) {
			for _, m := range mains {
				if len(m.image.entrypoint) == 0 && len(stage.entrypoint) > 0 && m.names.Has(path.Base(stage.entrypoint[0])) {
					m.image = *stage
				}
			}
		}
	}
}

func (r *repository) stagesOf(dockerfile string) (stages []*image) {
	stage := &image{files: map[string]string{}}
	// sources has the files of each stage by its name and its number, and under "" those of the repository.
	sources := map[string]map[string]string{"": {"/": r.root}}
	for line := range strings.Lines(continuation.ReplaceAllString(dockerfile, " ")) {
		if !strings.Contains(line, "[") { // Docker expands no variable in the list of ENTRYPOINT or CMD
			line = os.Expand(line, stage.valueOf)
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		rest := strings.TrimSpace(line)[len(words[0]):]
		switch strings.ToUpper(words[0]) {
		case "FROM":
			stage = &image{files: map[string]string{}}
			sources[words[len(words)-1]], sources[strconv.Itoa(len(stages))] = stage.files, stage.files
			stages = append(stages, stage)
		case "WORKDIR":
			stage.workDir = stage.abs(words[1])
		case "ENTRYPOINT":
			_ = json.Unmarshal([]byte(rest), &stage.entrypoint) // the form that needs a shell is passed over
		case "CMD":
			_ = json.Unmarshal([]byte(rest), &stage.cmd)
		case "ENV":
			if len(words) == 3 && !strings.Contains(words[1], "=") {
				rest = words[1] + "=" + words[2]
			}
			for _, match := range variable.FindAllStringSubmatch(rest, -1) {
				// A value that is made of the build's arguments is not known.
				if !strings.Contains(match[2], "$") {
					stage.env = append(stage.env, corev1.EnvVar{Name: match[1], Value: strings.Trim(match[2], `"`)})
				}
			}
		case "COPY", "ADD":
			_, from, _ := strings.Cut(rest, "--from=")
			from, _, _ = strings.Cut(from, " ")
			stage.addCopies(sources[from], words[1:len(words)-1], words[len(words)-1])
		}
	}
	return stages
}

// valueOf returns that of a variable which the stage has set so far, and otherwise the reference to it.
func (im *image) valueOf(name string) string {
	for _, v := range slices.Backward(im.env) {
		if v.Name == name {
			return v.Value
		}
	}
	return "$" + name
}

// abs returns a path in the image from its root.
func (im *image) abs(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", im.workDir, name)
}

// addCopies adds those of the sources that lead, through the files of the repository or of an earlier stage, to something that exists.
func (im *image) addCopies(from map[string]string, sources []string, destination string) {
	for _, source := range sources {
		local, found := locate(path.Join("/", source), from)
		info, err := os.Stat(local)
		if !found || err != nil {
			continue
		}
		target := im.abs(destination)
		if !info.IsDir() && (strings.HasSuffix(destination, "/") || destination == ".") {
			target = path.Join(target, path.Base(source))
		}
		if target != "/" {
			im.files[target] = local
		}
	}
}
