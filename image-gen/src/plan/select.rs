//! Chooses the components, their options and their order.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use minijinja::Value;

use super::platform::Platform;
use crate::component::template::{Scope, Variables, variable_name};
use crate::component::{self, Definition, Part, ROLES};
use crate::diagnostic::{Place, suggest};
use crate::recipe::{Data, Field, Kind, Node};

const MAX_BUILDS: usize = 100;
/// The names of the stages, and of the folder in /opt, that are no component's.
const RESERVED: [&str; 6] = ["image-gen", "runtime", "scratch", "site", "test", "toolchain"];

pub struct Request {
    pub definition: Definition,
    keys: Field,
    /// For a component that the recipe does not name: empty, at the line that called for it.
    pub settings: Node,
    pub is_named: bool,
}

pub struct Selected {
    pub name: String,
    pub request: Rc<Request>,
    pub version: Option<String>,
    pub prefix: String,
    pub scope: Scope,
    /// The components that it needs: to build and run, only to build, and only to run.
    pub dependencies: Vec<String>,
    pub tools: Vec<String>,
    pub companions: Vec<String>,
    active: Vec<bool>,
    /// What its dependents' templates see of it.
    summary: Value,
}

impl Selected {
    pub fn parts(&self) -> impl Iterator<Item = &Part> + Clone {
        let parts = self.request.definition.parts.iter().zip(&self.active);
        parts.filter(|(_, is_active)| **is_active).map(|(part, _)| part)
    }
}

type Requests = BTreeMap<String, Rc<Request>>;

/// Dependencies come first.
pub fn select(recipe: &Node, platform: &Platform) -> Result<Vec<Selected>> {
    let mut requests = named_requests(recipe)?;
    for (name, in_base) in [("cuda", &platform.base.cuda), ("rocm", &platform.base.rocm)] {
        if in_base.is_some() && !requests.contains_key(name) {
            let settings = Node::table(recipe.place_of("base").clone(), []);
            requests.insert(name.into(), Request::new(Definition::named(name)?, settings, true)?);
        }
    }
    let globals = platform.variables(recipe);
    // A newcomer can change the options of those that were there, so each round starts afresh.
    loop {
        let mut round = Round {
            requests: &requests,
            globals: &globals,
            done: Vec::new(),
            missing: BTreeMap::new(),
        };
        for name in requests.keys() {
            round.visit(name, &mut Vec::new())?;
        }
        let Round { done, missing, .. } = round;
        if missing.is_empty() {
            return Ok(done);
        }
        for (name, place) in missing {
            let request = Request::new(Definition::named(&name)?, Node::table(place, []), false)?;
            requests.insert(name, request);
        }
    }
}

impl Request {
    fn new(definition: Definition, settings: Node, is_named: bool) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { keys: definition.keys()?, definition, settings, is_named }))
    }
}

fn named_requests(recipe: &Node) -> Result<Requests> {
    let mut requests = Requests::new();
    for (name, settings) in recipe.entries("components") {
        let definition = Definition::named(name)?;
        if let Some(role) = &definition.role
            && let Some(other) = provider(&requests, role)
        {
            let message = format!("`{name}` and `{other}` would overwrite each other's libraries");
            let remedy = format!("keep one: an image takes one {role} stack");
            bail!(settings.place.error(&format!("{role}-stacks"), message, remedy));
        }
        requests.insert(name.into(), Request::new(definition, settings.clone(), true)?);
    }
    for (index, (name, settings)) in recipe.entries("builds").enumerate() {
        let mut taken = known_names().chain(RESERVED);
        if taken.any(|taken| taken == name) || name.ends_with("-repository") {
            let message = format!("the name `{name}` is taken");
            bail!(settings.place.error("bad-value", message, format!("call it `my-{name}-build`")));
        }
        if index == MAX_BUILDS {
            let message = format!("a recipe can have at most {MAX_BUILDS} builds");
            bail!(settings.place.error("bad-value", message, "split the image"));
        }
        requests
            .insert(name.into(), Request::new(Definition::own_build()?, settings.clone(), true)?);
    }
    Ok(requests)
}

fn known_names<'a>() -> impl Iterator<Item = &'a str> {
    component::names().chain(ROLES.map(|(role, _)| role)).map(|name| -> &str { name })
}

/// The component of that name or role.
fn provider<'a>(requests: &'a Requests, wanted: &str) -> Option<&'a str> {
    let fills = |request: &Request| request.definition.role.as_deref() == Some(wanted);
    let found = requests.iter().find(|(name, request)| *name == wanted || fills(request));
    found.map(|(name, _)| name.as_str())
}

struct Round<'a> {
    requests: &'a Requests,
    globals: &'a Variables,
    done: Vec<Selected>,
    missing: BTreeMap<String, Place>,
}

impl<'a> Round<'a> {
    fn visit(&mut self, name: &'a str, path: &mut Vec<&'a str>) -> Result<Value> {
        if let Some(selected) = self.done.iter().find(|selected| selected.name == name) {
            return Ok(selected.summary.clone());
        }
        let request = self.requests.get(name).context("a dependency was lost")?;
        if path.contains(&name) {
            let message = format!("`{name}` needs itself, through {}", path.join(", "));
            bail!(request.settings.place_of("needs").error("cycle", message, "break the circle"));
        }
        path.push(name);
        let mut variables = self.globals.clone();
        for other in request.definition.related() {
            let found = provider(self.requests, other).map(|other| self.visit(other, path));
            variables.insert(variable_name(other), found.transpose()?.into());
        }
        for node in request.settings.items("needs") {
            let known = || known_names().chain(self.requests.keys().map(String::as_str));
            if let Some(other) = provider(self.requests, node.text()) {
                self.visit(other, path)?;
            } else if known().all(|known| known != node.text()) {
                let message = format!("there is no component or build `{}`", node.text());
                bail!(node.place.error(
                    "unknown-component",
                    message,
                    suggest(node.text(), known())
                ));
            }
        }
        path.pop();
        let selected = self.configure(name, request, variables);
        let selected = selected.with_context(|| format!("the definition of {name} is wrong"))?;
        let summary = selected.summary.clone();
        self.done.push(selected);
        Ok(summary)
    }

    fn configure(
        &mut self,
        name: &str,
        request: &Rc<Request>,
        mut variables: Variables,
    ) -> Result<Selected> {
        let Request { definition, settings, keys, .. } = &**request;
        variables.insert("name".into(), name.into());
        variables.extend(
            keys.fields
                .iter()
                .map(|(key, field)| (variable_name(key), option(field, settings.get(key)))),
        );
        let scope = Scope::new(&variables);
        for (key, field) in keys.fields.iter().filter(|(key, _)| settings.get(key).is_none()) {
            let Some(default) = &field.default else { continue };
            let value = match field.kind {
                Kind::Flag => scope.holds(default)?.into(),
                _ if field.list => scope.words(default)?.into(),
                _ => scope.text(default)?.into(),
            };
            variables.insert(variable_name(key), value);
        }
        let version = version(definition, settings, &Scope::new(&variables))?;
        variables.insert("version".into(), version.clone().into());

        let scope = Scope::new(&variables);
        let mut active = Vec::new();
        for part in &definition.parts {
            let is_active = part.when.as_ref().map_or(Ok(true), |when| scope.holds(when))?;
            active.push(is_active);
            // Later conditions may read what it needs, so they wait for the next round.
            if is_active && part.needs.iter().any(|it| provider(self.requests, it).is_none()) {
                break;
            }
        }
        let parts =
            || definition.parts.iter().zip(&active).filter(|(_, on)| **on).map(|(part, _)| part);
        let prefix = parts().find_map(|part| part.prefix.as_ref());
        let prefix = prefix.map_or(Ok(format!("/opt/{name}")), |prefix| scope.text(prefix))?;
        variables.insert("prefix".into(), prefix.as_str().into());
        variables.insert("staged".into(), super::staged(name).into());
        variables.insert("pins".into(), definition.record().pins.clone().into());

        let needs = parts().flat_map(|part| &part.needs).map(String::as_str);
        let mut dependencies = self.require(needs.chain(settings.texts("needs")), &settings.place);
        let used = parts().flat_map(|part| &part.uses);
        dependencies.extend(used.filter_map(|it| provider(self.requests, it)).map(str::to_owned));
        let tools = parts().flat_map(|part| &part.tools).map(String::as_str);
        let tools = self.require(tools, &settings.place);
        let companions = parts().flat_map(|part| &part.companions).map(String::as_str);
        let companions = self.require(companions, &settings.place);
        let (scope, summary) = (Scope::new(&variables), Value::from(variables));
        let (name, request) = (name.into(), Rc::clone(request));
        Ok(Selected {
            name,
            request,
            version,
            prefix,
            scope,
            dependencies,
            tools,
            companions,
            active,
            summary,
        })
    }

    fn require<'b>(&mut self, names: impl Iterator<Item = &'b str>, place: &Place) -> Vec<String> {
        let mut present = Vec::new();
        for name in names {
            if let Some(found) = provider(self.requests, name) {
                present.push(found.into());
            } else {
                let default = match ROLES.iter().find(|(role, _)| *role == name) {
                    // The base has it already.
                    Some(("mpi", _)) if self.globals.get("ngc").is_some_and(Value::is_true) => {
                        "hpcx"
                    }
                    role => role.map_or(name, |role| role.1),
                };
                self.missing.entry(default.into()).or_insert_with(|| place.clone());
            }
        }
        present
    }
}

fn option(field: &Field, node: Option<&Node>) -> Value {
    match node.map(|node| &node.data) {
        Some(Data::Text(text)) => text.into(),
        Some(Data::Flag(flag)) => (*flag).into(),
        Some(Data::List(items)) => items.iter().map(Node::text).collect(),
        _ if field.list => Vec::<Value>::new().into(),
        _ if field.kind == Kind::Flag => false.into(),
        _ => ().into(),
    }
}

fn version(definition: &Definition, settings: &Node, scope: &Scope) -> Result<Option<String>> {
    if !definition.versioned.as_ref().map_or(Ok(true), |when| scope.holds(when))? {
        return Ok(None);
    }
    let default = definition.default_version.as_ref().or(definition.versions.first());
    let version = match settings.text_of("version") {
        Some(version) => Some(version.to_owned()),
        None => default.map(|template| scope.text(template)).transpose()?,
    };
    Ok(version.filter(|version| !version.is_empty()))
}
