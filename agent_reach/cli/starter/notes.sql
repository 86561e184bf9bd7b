create table notes (id integer primary key, topic text not null, text text not null);
insert into notes (topic, text) values
    ('todo', 'Grant the assistant only what it needs'),
    ('ideas', 'Import an API with reach import openapi');
