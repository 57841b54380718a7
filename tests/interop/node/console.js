// Does the console's jobs in headless Chromium. The arguments are the console's URL and a directory for screenshots.
'use strict';

const assert = require('node:assert/strict');
const path = require('node:path');
const { chromium } = require('playwright-core');

const [url, screenshots] = process.argv.slice(2);
const SECTIONS = ['Overview', 'Topics', 'Groups', 'Messages', 'Dead letters', 'Waiting', 'Log', 'Replicas'];
const WIDE = { width: 1180, height: 720 };
const NARROW = { width: 360, height: 720 };

function go(page, section) {
  return page.getByRole('navigation').getByRole('link', { name: section }).click();
}

function press(page, name) {
  return page.getByRole('button', { name, exact: true }).first().click();
}

function follow(page, name) {
  return page.getByRole('main').getByRole('link', { name, exact: true }).first().click();
}

function shows(page, text) {
  return page.getByRole('main').getByText(text).first().waitFor();
}

/** Saves the page at both widths, and checks that only a table ever scrolls sideways. */
async function look(page, name) {
  for (const [suffix, size] of [['-narrow', NARROW], ['', WIDE]]) {
    await page.setViewportSize(size);
    const width = await page.locator('html').evaluate((root) => root.scrollWidth);
    assert.ok(width <= size.width, `${name} is ${width} pixels wide`);
    await page.screenshot({ path: path.join(screenshots, `${name}${suffix}.png`), fullPage: true });
  }
}

async function signInByKeyboard(page) {
  await page.goto(url);
  await look(page, 'sign-in');
  await page.keyboard.type('ops');
  await page.keyboard.press('Tab');
  await page.keyboard.type('ops-secret');
  await page.keyboard.press('Enter');
  await shows(page, 'Healthy.');
  // The link that skips the sections, the first section, and the second.
  for (const key of ['Tab', 'Tab', 'Tab', 'Enter']) {
    await page.keyboard.press(key);
  }
  await shows(page, 'Create a topic');
}

async function createAndSend(page) {
  await page.getByLabel('Name', { exact: true }).fill('greetings');
  await press(page, 'Create');
  await shows(page, 'The topic is created.');
  await page.getByLabel('Body').fill('<script>alert(1)</script>\nGrüße');
  await page.getByLabel('Key').fill('hello');
  await look(page, 'topic');
  await press(page, 'Send');
  await shows(page, 'The message is sent.');
  assert.equal(await page.locator('pre').innerText(), '<script>alert(1)</script>\nGrüße\n');
}

async function find(page, topic, by, value, expected) {
  await go(page, 'Messages');
  await page.getByLabel('Topic').fill(topic);
  await page.getByLabel('By').selectOption(by);
  await page.getByLabel('Key, id or time').fill(value);
  await press(page, 'Find');
  await shows(page, expected);
}

async function followAJourney(page) {
  await find(page, 'greetings', 'time', '10m', 'Grüße');
  await find(page, '', 'id', 'ORDER7', 'poison');
  await find(page, 'orders', 'key', 'order-7', 'poison');
  await look(page, 'found');
  await page.getByRole('cell').first().getByRole('link').click();
  for (const step of ['has failed it', 'sent back for retry 1', 'retry 1 given to the group', 'became a']) {
    await shows(page, step);
  }
  await look(page, 'message');
}

async function resendAndPurge(page) {
  await follow(page, 'dead letter');
  await look(page, 'letters');
  await press(page, 'Resend');
  await shows(page, 'Dead letters resent: 1.');
  await press(page, 'Purge all…');
  await shows(page, 'will be deleted for good: 2 now');
  await look(page, 'confirmation');
  await follow(page, 'Cancel');
  await press(page, 'Purge all…');
  await press(page, 'Purge the dead letters');
  await shows(page, 'Dead letters purged: 2.');
}

async function reset(page) {
  await follow(page, 'billing');
  await look(page, 'group');
  await page.getByRole('combobox', { name: /^To\b/ }).selectOption('newest');
  await press(page, 'Reset…');
  await shows(page, 'It skips the messages');
  await press(page, 'Reset the offsets');
  await shows(page, 'offsets are reset');
}

async function main() {
  const browser = await chromium.launch({ executablePath: '/usr/bin/chromium', args: ['--no-sandbox'] });
  const page = await browser.newPage({ viewport: WIDE });
  const faults = [];
  page.on('request', (request) => request.url().startsWith(url) || faults.push(`it has loaded ${request.url()}`));
  page.on('dialog', () => faults.push('a script has run'));
  await signInByKeyboard(page);
  await createAndSend(page);
  for (const section of SECTIONS) {
    await go(page, section);
    await page.locator('nav [aria-current]').getByText(section).waitFor();
    await look(page, section.toLowerCase().replace(' ', '-'));
  }
  await followAJourney(page);
  await resendAndPurge(page);
  await reset(page);
  await press(page, 'Sign out ops');
  await shows(page, 'Sign in to');
  assert.deepEqual(faults, []);
  await browser.close();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
