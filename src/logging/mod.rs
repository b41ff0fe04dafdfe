//! The log: `tracing` events in oslo.log's layout, sent where oslo.log's options say.
//!
//! One event is one line, whatever its text holds, and libraries that see keys never log.

mod file;
mod record;
mod settings;
mod sinks;
mod writer;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use record::escape;
pub(crate) use record::needs_escape;
use record::{Fields, Record};
pub use settings::{DEFAULT_DATE_FORMAT, Facility, FileSettings, RateLimit, Rotation, Settings};
pub use sinks::Error;
use sinks::Sinks;
use tracing::{Event, Subscriber, level_filters::LevelFilter, span};
use tracing_subscriber::{
    Layer, Registry,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    reload,
};
use writer::Writer;

/// These print AMQP frames and TLS records, which carry keys and passwords, even in errors.
const SILENCED: [&str; 5] = ["lapin", "amq_protocol", "tcp_stream", "rustls", "tokio_rustls"];

/// Changes the log's settings. Keep it until the process ends: dropping it flushes the log.
pub struct Handle(Arc<Control>);

/// The part of a `Handle` that another thread can keep.
pub(crate) struct Control {
    writer: Arc<Writer>,
    filter: reload::Handle<Targets, Registry>,
    mentioned: Mutex<Option<PathBuf>>,
}

/// Starts the log of this process. Records of the `log` crate are left out on purpose.
pub fn init(settings: &Settings) -> Result<Handle, Error> {
    let writer = Writer::start(Sinks::open(settings)?, settings.rate_limit).map_err(Error::Start)?;
    let (levels, filter) = reload::Layer::new(levels(settings));
    let subscriber = Registry::default().with(levels).with(Collector(Arc::clone(&writer)));
    tracing::subscriber::set_global_default(subscriber)
        .map_err(|cause| Error::Start(io::Error::other(cause)))?;
    flush_on_panic(Arc::clone(&writer));
    let control = Control { writer, filter, mentioned: Mutex::default() };
    control.mention_python_config(settings);
    Ok(Handle(Arc::new(control)))
}

/// A panic aborts the process without dropping the handle, and the last events may explain it.
fn flush_on_panic(writer: Arc<Writer>) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        writer.flush(Duration::from_secs(1));
        report(panic);
    }));
}

impl Handle {
    /// Applies new settings and reopens the file. After an error the old ones still hold.
    ///
    /// It blocks while the file is opened.
    pub fn reload(&self, settings: &Settings) -> Result<(), Error> {
        self.0.reload(settings)
    }

    /// Waits a few seconds at most for queued events to be written. Call it before `process::exit`.
    pub fn flush(&self) {
        self.0.writer.flush(Duration::from_secs(5));
    }

    pub(crate) fn control(&self) -> Arc<Control> {
        Arc::clone(&self.0)
    }
}

impl Control {
    pub fn reload(&self, settings: &Settings) -> Result<(), Error> {
        let sinks = Sinks::open(settings)?;
        self.filter.reload(levels(settings)).map_err(|cause| Error::Start(io::Error::other(cause)))?;
        self.writer.switch(sinks, settings.rate_limit);
        self.mention_python_config(settings);
        Ok(())
    }

    fn mention_python_config(&self, settings: &Settings) {
        let mut mentioned = self.mentioned.lock();
        if let Some(path) =
            settings.ignored_python_config.as_ref().filter(|path| mentioned.as_ref() != Some(path))
        {
            tracing::info!(
                "log_config_append names {}, which is for Python: logging to stdout",
                path.display()
            );
        }
        mentioned.clone_from(&settings.ignored_python_config);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.flush();
    }
}

fn levels(settings: &Settings) -> Targets {
    const AGENT: &str = env!("CARGO_CRATE_NAME");
    let modules = settings.module_levels.iter().map(|(module, level)| match module.as_str() {
        "" => (AGENT.to_owned(), *level),
        module => (format!("{AGENT}::{module}"), *level),
    });
    Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target(AGENT, if settings.debug { LevelFilter::DEBUG } else { LevelFilter::INFO })
        .with_targets(modules)
        .with_targets(SILENCED.map(|library| (library, LevelFilter::OFF)))
}

/// Hands each event, with the fields of the spans around it, to the writer.
struct Collector(Arc<Writer>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Collector {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            fields
                .named
                .extend(span.extensions().get::<Fields>().into_iter().flat_map(|own| own.named.clone()));
        }
        event.record(&mut fields);
        let level = *event.metadata().level();
        let target = event.metadata().target();
        self.0.submit(Record { time: jiff::Timestamp::now(), level, target, fields });
    }
}
