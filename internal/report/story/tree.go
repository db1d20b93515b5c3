package story

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	rootsShown = 3
	namesShown = 3
	factsShown = 10
)

// tree returns the test's objects with their children, in at most limit lines. To fit, it first leaves out the deepest children.
func (sc *scene) tree(limit int) (lines []line) {
	roots := filter(sc.writtenByTest(), func(p place) bool { return p.Resource != "namespaces" && sc.lastChange(p) != nil })
	roots = atMost(10*rootsShown, roots)
	// An object that the test has changed, and whose owner has changed too, is shown below that owner.
	roots = filter(roots, func(p place) bool { return !slices.ContainsFunc(sc.ownerUIDs(p), sc.isChanged) })
	hasMore := func(p place) bool { return len(sc.childrenOf(p)) > 0 || sc.state(p, true) != "" }
	roots = append(filter(roots, hasMore), filter(roots, func(p place) bool { return !hasMore(p) })...)
	for depth := 4; depth > 0 && (lines == nil || len(lines) > limit); depth-- {
		lines = nil
		for _, root := range atMost(rootsShown, roots) {
			lines = append(lines, line{text: strings.TrimSuffix(sc.Name(root.Object)+": "+sc.state(root, true), ": "), link: sc.lastChange(root).Seq})
			lines = append(lines, sc.branches([]place{root}, "  ", depth)...)
		}
	}
	return atMost(limit, lines)
}

func (sc *scene) isChanged(uid string) bool {
	return uid != "" && slices.ContainsFunc(sc.changed, func(p place) bool { return sc.uidOf(p) == uid })
}

// branches returns a line for each kind and state among the children of some objects. The children that have no state and no children
// share one line.
func (sc *scene) branches(parents []place, indent string, depth int) (lines []line) {
	if depth == 0 {
		return nil
	}
	var children []place
	states := map[place]string{}
	for _, parent := range parents {
		for _, child := range sc.childrenOf(parent) {
			children, states[child] = append(children, child), sc.state(child, false)
			if !sc.owns(parent, child) {
				states[child] = strings.TrimPrefix(states[child]+", "+ownersOf(sc.latest(child)), ", ")
			}
		}
	}
	var plain []string
	for _, alike := range groupBy(children, func(p place) string { return p.Resource + states[p] }) {
		names := mapped(alike, func(p place) string { return p.Name })
		slices.Sort(names)
		text := sc.kind(alike[0].Resource) + " " + enumerate(slices.Compact(names), namesShown, ", ")
		below := sc.branches(alike, indent+"  ", depth-1)
		if states[alike[0]] == "" && len(below) == 0 {
			plain = append(plain, text)
			continue
		}
		text = strings.TrimSuffix(indent+text+": "+states[alike[0]], ": ")
		lines = append(append(lines, line{text: text, link: sc.lastChange(alike[0]).Seq}), below...)
	}
	if len(plain) > 0 {
		lines = append(lines, line{text: indent + enumerate(plain, factsShown, "; ")})
	}
	return lines
}

// childrenOf returns the objects that exist, and that a parent owns or its reconciles have made.
func (sc *scene) childrenOf(parent place) []place {
	all := slices.Clone(sc.children[sc.uidOf(parent)])
	for _, t := range sc.tasksFor[parent] {
		all = append(all, sc.madeBy(t)...)
	}
	return filter(distinct(all), func(child place) bool { return child != parent && sc.exists(child) && !IsDerived(child.Object) })
}

func (sc *scene) owns(parent, child place) bool {
	return slices.Contains(sc.ownerUIDs(child), sc.uidOf(parent))
}

var (
	readinessField     = regexp.MustCompile(`^(phase|state|ready|replicas|readyReplicas|active|succeeded|failed)$`)
	readinessCondition = regexp.MustCompile(`^(Ready|Available|Complete|Failed)$`)
)

// state gives an object's conditions and the plain fields of its status. For a child it gives only those on readiness.
func (s *Story) state(p place, whole bool) string {
	object := s.Stored(s.lastChange(p))
	var facts []string
	if !s.exists(p) {
		facts = append(facts, "deleted")
	}
	if object.at("metadata", "deletionTimestamp") != nil {
		facts = append(facts, "being deleted")
	}
	for _, c := range object.items("status", "conditions") {
		switch fact := c.text("type") + "=" + c.text("status"); {
		case whole:
			facts = append(facts, fact+inBrackets(c.text("reason")))
		case readinessCondition.MatchString(c.text("type")):
			facts = append(facts, fact)
		}
	}
	status := object.part("status")
	for _, key := range slices.Sorted(maps.Keys(status)) {
		switch value := status[key]; value.(type) {
		case map[string]any, []any, nil:
		default:
			if generation := object.at("metadata", "generation"); key == "observedGeneration" && value != generation {
				facts = append(facts, fmt.Sprintf("observedGeneration=%v of %v", value, generation))
			} else if readinessField.MatchString(key) || whole && key != "observedGeneration" && !strings.HasSuffix(key, "Time") {
				facts = append(facts, key+"="+OneLine(fmt.Sprint(value), valueWidth))
			}
		}
	}
	return enumerate(facts, factsShown, ", ")
}
