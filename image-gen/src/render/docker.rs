//! A Dockerfile, with no heredoc and no `# syntax=` line: older engines lack the one, and the
//! other needs a registry.

use sumcast_catalogue::Support;

use super::stages::{self, COMPILER, Contents};
use super::{Step, Value, continued, packages, site};
use crate::advice;
use crate::base::Base;
use crate::plan::{self, Plan, SCRATCH};

/// hadolint's rules for pinning the distribution's packages, whose old versions leave its mirrors.
const WAIVER: &str = "# hadolint global ignore=DL3008,DL3033,DL3041\n";
const TESTED: &str = "/etc/image-gen-tested";

pub fn write(plan: &Plan, notice: &str) -> String {
    let mut file = Dockerfile { plan, text: header(plan, notice), stage: String::new() };
    if site::is_needed(plan) {
        file.comment(
            "\n",
            "This site's mirrors and authorities. Steps borrow them, so the image keeps no trace.",
        );
        file.start(&plan.runtime_image, "site");
        file.steps(packages::repair_base(plan));
        file.steps(site::steps(plan));
        file.end_mounted_stage();
    }
    if stages::has_build_stages(plan) {
        file.build_stages();
    }
    file.comment("\n", "The image itself.");
    if Base::parse(&plan.runtime_image).flavour.as_deref() == Some("devel") {
        file.comment("", "image-gen ignore=devel-base");
    }
    file.start(&plan.runtime_image, "runtime");
    file.steps(packages::repair_base(plan));
    file.steps(Contents::of_image(plan).import(plan));
    file.steps(stages::finish(plan));

    let tests = stages::tests(plan);
    if !tests.is_empty() {
        file.text.push('\n');
        file.start("runtime", "test");
        file.steps([Step::Workdir(format!("{SCRATCH}/test"))]);
        file.steps(tests);
        file.steps([Step::Run(vec![format!("touch {TESTED}")])]);
        file.text += "\nFROM runtime\n";
        file.comment("", "A builder skips any stage from which the last one takes nothing.");
        file.steps([Step::Import { stage: "test".into(), path: TESTED.into() }]);
    }
    file.settings();
    file.text
}

fn header(plan: &Plan, notice: &str) -> String {
    let platform = plan.platform.arch.debian();
    let mut run = vec!["#   docker run --rm -it".to_owned()];
    for flag in plan.run_flags().into_iter().chain(["IMAGE".into()]) {
        match run.last_mut().filter(|line| line.len() + flag.len() < 92) {
            Some(line) => *line += &format!(" {flag}"),
            None => run.push(format!("#     {flag}")),
        }
    }
    format!(
        "{WAIVER}{notice}#\n#   docker build --platform linux/{platform} -t IMAGE -f THIS_FILE .\n{}\n",
        run.join(" \\\n")
    )
}

struct Dockerfile<'a> {
    plan: &'a Plan,
    text: String,
    stage: String,
}

impl Dockerfile<'_> {
    fn build_stages(&mut self) {
        let plan = self.plan;
        self.comment("\n", "What every build stage starts from.");
        self.start(&plan.build_image, "toolchain");
        self.steps([Step::Run(vec![stages::check_processor(plan)])]);
        self.steps(packages::repair_base(plan));
        let is_used =
            plan.units.iter().any(|unit| unit.build.dependencies.iter().any(|it| it == COMPILER));
        let compiler = plan.units.iter().filter(|unit| unit.name == COMPILER && is_used);
        let toolchain = Contents::for_building("toolchain", compiler);
        self.steps(Contents { packages: stages::download_tools(plan), ..toolchain }.adopt(plan));

        for repository in plan.repositories.values() {
            self.comment(
                "\n",
                &format!("The repository {}, with no key but its own.", repository.name),
            );
            self.start("toolchain", &packages::repository_stage(repository));
            self.steps(packages::add_repository(repository, &plan.platform));
        }
        for unit in plan.units.iter().filter(|unit| unit.has_stage()) {
            self.comment("\n", &unit.title);
            self.start("toolchain", &unit.name);
            let others = plan.units.iter().filter(|it| unit.build.dependencies.contains(&it.name));
            let mut contents =
                Contents::for_building("image-gen", others.filter(|it| it.name != COMPILER));
            contents.packages.extend(unit.build.packages.iter().map(String::as_str));
            self.steps(contents.import(plan));
            self.steps(stages::build(plan, unit));
            if unit.build.commands.iter().any(|it| it.contains(&plan::staged(&unit.name))) {
                self.end_mounted_stage();
            }
        }
    }

    fn end_mounted_stage(&mut self) {
        self.comment(
            "",
            "buildah 1.28 mounts a cached stage as it was before its last instruction.",
        );
        self.instruction("WORKDIR", "/");
    }

    fn settings(&mut self) {
        let recipe = &self.plan.recipe;
        let labels =
            recipe.entries("labels").map(|(name, it)| format!("{name}={}", quote(it.text())));
        self.instruction("LABEL", &labels.collect::<Vec<_>>().join("\n"));
        self.instruction("EXPOSE", &recipe.texts("expose").collect::<Vec<_>>().join(" "));
        self.instruction("WORKDIR", recipe.text_of("workdir").unwrap_or_default());
        self.instruction("USER", recipe.text_of("user").unwrap_or_default());
        for key in ["entrypoint", "cmd"].into_iter().filter(|key| recipe.get(key).is_some()) {
            let words: Vec<_> =
                recipe.texts(key).map(|it| serde_json::Value::from(it).to_string()).collect();
            self.instruction(&key.to_uppercase(), &format!("[{}]", words.join(", ")));
        }
    }

    fn start(&mut self, from: &str, stage: &str) {
        // The recipe's author has been warned. A date of our own keeps the output deterministic.
        let is_base =
            [&self.plan.build_image, &self.plan.runtime_image].iter().any(|it| *it == from);
        if is_base && self.plan.platform.support.end_of_life < Support::AS_OF {
            self.comment("", "image-gen ignore=end-of-life");
        }
        if is_base && advice::cuda_tag(&Base::parse(from)).is_some() {
            self.comment("", "image-gen ignore=no-such-tag");
        }
        self.instruction("FROM", &format!("{from} AS {stage}"));
        self.stage = stage.into();
    }

    fn comment(&mut self, before: &str, text: &str) {
        self.text += &format!("{before}# {text}\n");
    }

    fn instruction(&mut self, keyword: &str, arguments: &str) {
        if !arguments.is_empty() {
            self.text += &format!("{keyword} {}\n", continued(arguments, 4));
        }
    }

    fn steps(&mut self, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            match step {
                Step::Comment(text) => self.comment("", &text),
                Step::Run(commands) => self.run(&commands, false),
                Step::Fetch(commands) => self.run(&commands, site::is_needed(self.plan)),
                Step::Import { stage, path } => {
                    self.instruction("COPY", &format!("--from={stage} {path} {path}"));
                }
                Step::Copy { from, to } => self.instruction("COPY", &format!("{from} {to}")),
                Step::Workdir(path) => self.instruction("WORKDIR", &path),
                Step::Env(variables) => {
                    let pair = |(name, value): &(String, Value)| match value {
                        Value::Text(text) => format!("{name}={}", quote(text)),
                        Value::Prepend(folders) => {
                            format!("{name}={}", Value::prepended(name, folders))
                        }
                    };
                    self.instruction(
                        "ENV",
                        &variables.iter().map(pair).collect::<Vec<_>>().join("\n"),
                    );
                }
            }
        }
    }

    fn run(&mut self, commands: &[String], needs_site: bool) {
        let mentions = |folder: &str| commands.iter().any(|it| it.contains(&format!("{folder}/")));
        let others = self.plan.units.iter().filter(|unit| unit.name != self.stage);
        let staged = others.map(|unit| (unit.name.as_str(), plan::staged(&unit.name)));
        let borrowed = staged.filter(|(_, folder)| mentions(folder));
        let borrowed =
            needs_site.then(|| ("site", site::FOLDER.to_owned())).into_iter().chain(borrowed);
        self.text += "RUN ";
        for (stage, folder) in borrowed {
            self.text +=
                &format!("--mount=type=bind,from={stage},source={folder},target={folder} \\\n    ");
        }
        let commands = needs_site
            .then_some(site::ENTER)
            .into_iter()
            .chain(commands.iter().map(String::as_str));
        self.text += &commands.map(|it| continued(it, 8)).collect::<Vec<_>>().join(" \\\n    && ");
        self.text.push('\n');
    }
}

/// For ENV and LABEL, which expand variables even in double quotes.
fn quote(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    format!("\"{escaped}\"")
}
